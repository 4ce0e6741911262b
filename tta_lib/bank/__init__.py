"""What a bank is, and reading one."""

from tta_lib.bank.bank import Bank

__all__ = ["Bank"]
