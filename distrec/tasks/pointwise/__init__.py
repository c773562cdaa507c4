"""Clicks and ratings: a model scores one row of user, item and context at a time."""
