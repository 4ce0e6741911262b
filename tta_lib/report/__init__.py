"""Figures and tables."""

from tta_lib.report import charts, diagrams, graphs, inspection, own_images, pictures, tables

__all__ = ["charts", "diagrams", "graphs", "inspection", "own_images", "pictures", "tables"]
