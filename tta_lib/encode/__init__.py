"""Writing a bank, and opening one together with a way back to its model."""
