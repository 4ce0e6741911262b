"""Regenerating the papers' results: profiles, their banks, the experiments, and the run itself."""
