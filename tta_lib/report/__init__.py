"""Figures, tables, the papers' quoted numbers and the claims."""
