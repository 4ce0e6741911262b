"""Figures and tables."""

__all__: list[str] = []
