"""Metrics on held-out rows, as they are and with IDs and values taken away."""
