"""Opening a bank, together with a way back to its model that loads nothing until it is used."""

from pathlib import Path
from typing import Any

from tta_lib.bank import Bank
from tta_lib.bank.loading import read_bank


class _OnDemand:
    def prompt_encoder(self, bank: Bank, device: str) -> Any:
        from tta_lib.models.text_side import prompt_encoder_for

        return prompt_encoder_for(bank, device)

    def images(self, bank: Bank, device: str) -> Any:
        from tta_lib.encode.bank_images import BankImages

        return BankImages(bank, device)


def load_bank(path: str | Path | Bank) -> Bank:
    """Open a bank's folder, an .npz of features, or a bundled bank as "sample:NAME"."""
    return path if isinstance(path, Bank) else read_bank(path, _OnDemand())
