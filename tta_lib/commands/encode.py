"""`tta encode`."""

from argparse import Namespace
from pathlib import Path

from tta_lib import load_bank
from tta_lib.commands.check import dataset_as_asked
from tta_lib.data import ViewRecipe
from tta_lib.encode.ranks import rank_from_environment
from tta_lib.encode.writer import encode_share
from tta_lib.support.errors import TTAError


def run(arguments: Namespace) -> None:
    recipe = ViewRecipe(
        arguments.views,
        arguments.seed,
        arguments.shift,
        arguments.min_area,
        not arguments.no_flip,
        arguments.augmix,
    )
    dataset = dataset_as_asked(arguments)
    out, root = (
        Path(arguments.out).expanduser().resolve(),
        Path(arguments.dataset).expanduser().resolve(),
    )
    if dataset.layout == "class folders" and out.parent == root and not out.exists():
        raise TTAError(
            f"Inside {arguments.dataset}, the bank would count as a class. Give another --out."
        )
    rank = rank_from_environment()
    finished = encode_share(
        rank,
        dataset.subset(arguments.limit, arguments.seed),
        arguments.out,
        backbone=arguments.backbone,
        recipe=recipe,
        prompts=arguments.prompts,
        engine=arguments.engine,
        device=arguments.device,
        skip_unreadable=arguments.skip_unreadable,
        progress=True,
    )
    if finished:
        print(f"{arguments.out}: {load_bank(arguments.out)}")
    else:
        print(f"{arguments.out}: rank {rank.number} of {rank.total} is done, and others are not.")
