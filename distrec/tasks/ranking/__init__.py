"""Ranking, which is top-k retrieval: a score is the dot product of a user's and an item's factors."""
