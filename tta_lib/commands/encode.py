"""`tta encode`."""

from argparse import Namespace

from tta_lib.data import ViewRecipe, load_dataset
from tta_lib.encode import encode_dataset

__all__: list[str] = []


def run(arguments: Namespace) -> None:
    recipe = ViewRecipe(
        arguments.views, arguments.seed, arguments.shift, arguments.min_area, not arguments.no_flip
    )
    dataset = load_dataset(arguments.dataset, arguments.classes, arguments.split)
    bank = encode_dataset(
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
    print(f"{arguments.out}: {bank}")
