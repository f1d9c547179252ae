"""Results as plots and as one HTML file."""

from manyarms.report.page import write_report
from manyarms.report.plotting import plot

__all__ = ["plot", "write_report"]
