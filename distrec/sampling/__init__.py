"""Hiding feature values and IDs in training, so that a model learns to do without them."""
