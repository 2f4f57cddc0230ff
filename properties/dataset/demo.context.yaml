# Four stars or more count as a click, and every feature is read.
threshold: {rating: 4}
load_col: {inter: "*", user: "*", item: "*"}
normalize_all: True
