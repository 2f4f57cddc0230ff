# For data of a million rows or so. The paper's Criteo Kaggle model has top_mlp: [512, 256] and dropout_prob: 0.
embedding_size: 16
bottom_mlp: [512, 256, 64]
top_mlp: [64, 32]
interaction: dot
cross_layer_num: 3
low_rank: 64
pooling_mode: sum
dropout_prob: 0.2
