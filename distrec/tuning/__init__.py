"""Sweeps, as far as they need no Ray: what is searched, the trials so far, and their report."""
