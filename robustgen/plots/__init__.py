"""Plots for notebooks, in the style of scikit-learn's displays, and the HTML report."""

from robustgen.plots.bounds import ContinuityDisplay, WorstCaseDisplay
from robustgen.plots.displays import LabelIssuesDisplay, TransitionMatrixDisplay
from robustgen.plots.radii import RadiusDisplay
from robustgen.plots.report import write_report

__all__ = [
    "ContinuityDisplay",
    "LabelIssuesDisplay",
    "RadiusDisplay",
    "TransitionMatrixDisplay",
    "WorstCaseDisplay",
    "write_report",
]
