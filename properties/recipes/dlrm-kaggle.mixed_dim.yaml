embedding_tables:
  default: {kind: mixed_dim, alpha: 0.3}
