# As in TT-Rec, the seven largest tables are tensor trains.
embedding_tables:
  default: {kind: tensor_train, ranks: 16, largest: 7}
