# The embedded, synthetic data set: see dataset/generate_demo.py.
load_col:
  inter: [user_id, item_id, rating, timestamp]
