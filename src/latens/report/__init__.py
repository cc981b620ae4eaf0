"""The report: one HTML page that needs nothing else."""

from latens.report.page import render_report

__all__ = ["render_report"]
