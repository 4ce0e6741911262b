"""Other papers' methods, as their authors' code runs them. docs/baselines.md has the details.

Build them by name, with `tta_lib.make_method`.
"""
