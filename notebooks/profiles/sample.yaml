# The bundled banks: any CPU, no network, under five minutes.
profile: sample
backbone: pocket-rn18
prior_counts: [30, 300, 3000, 30000]
orders: 2
stream_images: 1000
sweep_step: 4
row_counts: [100, 300, 1000]
