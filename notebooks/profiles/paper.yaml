# Every image of every dataset in `data`, on both of the papers' backbones. It needs a GPU.
profile: paper
backbone: ViT-B/16,RN50
prior_counts: [30, 100, 300, 1000, 3000, 10000, 30000]
row_counts: [1000, 2000, 5000, 10000, 20000, 50000]
prompt_limit: 30000000  # about half an hour of a GPU for each cell
orders: 3
use_model: true
