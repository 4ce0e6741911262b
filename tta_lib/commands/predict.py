"""`tta predict`."""

from argparse import Namespace
from pathlib import Path

from tta_lib.classify.folder import DEFAULT_METHOD, predict_folder
from tta_lib.commands.evaluate import method_options
from tta_lib.data import ViewRecipe
from tta_lib.data.class_names import class_list
from tta_lib.errors import TTAError
from tta_lib.files import staged_folder
from tta_lib.plugins import load_plugin
from tta_lib.report.tables import write_csv

__all__: list[str] = []


def run(arguments: Namespace) -> None:
    out, method = Path(arguments.out).expanduser(), arguments.method or DEFAULT_METHOD
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise TTAError(f"--out must name a .csv file, not {out}.")
    for path in arguments.plugin:
        load_plugin(path)
    with staged_folder(out.parent) as stage:
        table = predict_folder(
            arguments.folder,
            class_list(arguments.classes),
            method=method,
            options=method_options([method], arguments.set)[method],
            backbone=arguments.backbone,
            recipe=ViewRecipe(
                arguments.views, arguments.seed, None, arguments.min_area, not arguments.no_flip
            ),
            prompts=arguments.prompts,
            regressor=arguments.regressor,
            engine=arguments.engine,
            device=arguments.device,
            skip_unreadable=arguments.skip_unreadable,
            progress=True,
        )
        write_csv(table, stage / out.name)
    skipped = int(table["label"].isna().sum())
    print(
        f"{out}: labelled {len(table) - skipped} images with {method} on {arguments.backbone}, "
        f"using {table.attrs['views_used']:.1f} views of each. Skipped {skipped} unreadable."
    )
