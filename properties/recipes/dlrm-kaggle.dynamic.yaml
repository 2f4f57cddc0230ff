# No table keeps more than a million ids, and an id needs two reads to get a row.
embedding_tables:
  default: {kind: dynamic, min_rows: 1000000, capacity: 1000000, eviction: lfu, admit_after: 2}
