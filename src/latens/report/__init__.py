"""The report: one HTML page that needs nothing else."""

from latens.report.page import check_residuals, render_report

__all__ = ["check_residuals", "render_report"]
