"""RTA's regressor: training it on a bank, and keeping it on disk."""
