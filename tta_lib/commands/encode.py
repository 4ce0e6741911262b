from argparse import Namespace

from tta_lib.data import ViewRecipe, load_dataset
from tta_lib.encode import encode_dataset


def run(arguments: Namespace) -> None:
    recipe = ViewRecipe(arguments.views, arguments.seed, arguments.shift)
    dataset = load_dataset(arguments.dataset, arguments.classes)
    bank = encode_dataset(
        dataset.subset(arguments.limit, arguments.seed),
        arguments.out,
        backbone=arguments.backbone,
        recipe=recipe,
        prompts=arguments.prompts,
        engine=arguments.engine,
        device=arguments.device,
        progress=True,
    )
    print(f"{arguments.out}: {bank}")
