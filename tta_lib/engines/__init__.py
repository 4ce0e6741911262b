"""Engines run a backbone's image tower: uint8 (batch, size, size, 3) -> float32 (batch, dim)."""
