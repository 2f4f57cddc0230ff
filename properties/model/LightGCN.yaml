embedding_size: 64
n_layers: 2
reg_weight: 1.0e-5
