# The bundled banks: any CPU, no network, and minutes to run.
profile: sample
backbone: ViT-B/16
prior_counts: [30, 300, 3000, 30000]
orders: 1
sweep_step: 4
row_counts: [100, 300, 1000]
