"""A run's report.html: one page that needs no script and no network, from its config and metrics."""

from distrec.report.page import render_report

__all__ = ["render_report"]
