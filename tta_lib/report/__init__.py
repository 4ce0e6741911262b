"""Figures and tables."""

from tta_lib.report import charts, graphs, pictures, tables

__all__ = ["charts", "graphs", "pictures", "tables"]
