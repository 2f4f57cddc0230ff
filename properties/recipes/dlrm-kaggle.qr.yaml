embedding_tables:
  default: {kind: qr, collisions: 4, combine: mult}
