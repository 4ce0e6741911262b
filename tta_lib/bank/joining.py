"""One bank from several, for a stream that changes domain or has strays in it."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from tta_lib.bank.bank import STRAY, Bank
from tta_lib.bank.overlap import can_tell, shared_rows
from tta_lib.bank.rows import Rows
from tta_lib.support.errors import TTAError
from tta_lib.support.names import plain


def _end_to_end(parts: Sequence[Rows]) -> Rows:
    places = [(part, row) for part in parts for row in range(part.shape[0])]
    return Rows(
        lambda row: places[row][0].one(places[row][1]),
        (len(places), *parts[0].shape[1:]),
        lambda: [each for part in parts for each in part.ids()],
    )


def joined(banks: Sequence[Bank]) -> Bank:
    """The images of each bank in turn. They must have one model, and the same classes."""
    first = banks[0]
    for bank in banks:
        ours, theirs = first.text_features, bank.text_features
        if bank.multi_label:
            raise TTAError(f"{bank.name} has several labels for an image, so it joins no other.")
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, atol=2e-3):
            raise TTAError(
                f"{first.name} and {bank.name} cannot be one stream: they need the same classes, "
                "in the same order, with the same prompts and backbone."
            )
        if bank.views != first.views:
            raise TTAError(
                f"{first.name} has {first.views} views of each image, and {bank.name} "
                f"{bank.views}. Take the same number of each, with --views."
            )
    boxes = [bank.box_rows for bank in banks if bank.box_rows]
    hashes = [sha256 for bank in banks for sha256 in bank.hashes or ()]
    return replace(
        first,
        name=", then ".join(bank.name for bank in banks),
        feature_rows=_end_to_end([bank.feature_rows for bank in banks]),
        box_rows=_end_to_end(boxes) if len(boxes) == len(banks) else None,
        labels=torch.cat([bank.labels for bank in banks]),
        rows=[row for bank in banks for row in bank.rows or range(len(bank))],
        paths=[path for bank in banks for path in bank.paths],
        hashes=hashes if len(hashes) == sum(map(len, banks)) else None,
    )


def with_strays(bank: Bank, others: Bank) -> Bank:
    """`bank`, and then the images of `others` with the label -1."""
    if others.text_features.shape[1] != bank.text_features.shape[1] or (
        len({bank.fingerprint, others.fingerprint} - {None}) > 1
        or (None in (bank.fingerprint, others.fingerprint) and bank.backbone != others.backbone)
    ):
        raise TTAError(
            f"The strays, {others.name}, are from {others.backbone}, and {bank.name} is from "
            f"{bank.backbone}. Encode both with one backbone."
        )
    if can_tell(bank, others) and (shared := shared_rows(others, bank).sum()):
        raise TTAError(
            f"{shared} images of {others.name} are in {bank.name}, and so are no strays."
        )
    named = {plain(name) for name in bank.class_names if not name.isdigit()}
    is_listed = torch.tensor([plain(name) in named for name in others.class_names])
    if not others.is_labelled:
        is_stray = others.labels < 0
    elif others.multi_label:
        is_stray = ~(others.labels & is_listed).any(dim=1)
    else:
        # Among labelled images, one with no label may well be of a listed class.
        is_other = ~is_listed[others.labels.clamp(min=0)] & (others.labels >= 0)
        is_stray = is_other | (others.labels == STRAY)
    if not is_stray.any():
        raise TTAError(
            f"Every image of {others.name} is of a class of {bank.name}. None is a stray."
        )
    others = others.take(is_stray.nonzero()[:, 0].tolist(), min(bank.views, others.views))
    strays = replace(
        others,
        labels=torch.full((len(others),), STRAY),
        text_features=bank.text_features,
        paths=[f"{others.name}: {path}" for path in others.paths],
    )
    return replace(joined([bank, strays]), name=bank.name)
