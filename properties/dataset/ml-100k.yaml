# MovieLens 100K, prepared as RecBole prepares it.
load_col:
  inter: [user_id, item_id, rating, timestamp]
user_inter_num_interval: ~
item_inter_num_interval: ~
normalize_all: True
