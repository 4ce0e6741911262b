# Subsets of whichever datasets, banks and feature files `data` holds.
profile: laptop
backbone: ViT-B/16
images: 300
other_images: 100
stream_images: 4000
encode_minutes: 45
prior_counts: [30, 100, 300, 1000, 3000, 30000]
prompt_limit: 10000
view_limit: 1000
orders: 3
use_model: true
