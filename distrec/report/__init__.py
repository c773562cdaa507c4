"""A run's report.html: one page that needs no script and no network, from its config and metrics."""
