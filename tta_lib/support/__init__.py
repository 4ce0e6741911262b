"""Plumbing that knows nothing of test-time adaptation."""
