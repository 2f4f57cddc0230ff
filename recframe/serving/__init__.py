"""A saved model as a recommender on raw ids."""

from recframe.serving.recommender import Recommender

__all__ = ["Recommender"]
