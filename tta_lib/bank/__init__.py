"""What a bank is, and reading one."""

from tta_lib.bank.bank import Bank
from tta_lib.bank.loading import load_bank

__all__ = ["Bank", "load_bank"]
