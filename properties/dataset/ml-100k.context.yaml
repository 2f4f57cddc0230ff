# Four stars or more count as a click.
threshold: {rating: 4}
load_col:
  inter: [user_id, item_id, rating, timestamp]
  user: [user_id, age, gender, occupation]
  item: [item_id, release_year, class]
