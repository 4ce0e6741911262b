"""`tta predict`."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from tta_lib import load_bank
from tta_lib.bank import Bank
from tta_lib.classify.asking import Asking
from tta_lib.classify.classifier import Classifier
from tta_lib.classify.folder import chosen_method, label_dataset, predict_bank
from tta_lib.commands.evaluate import method_choices
from tta_lib.data import unlabelled_dataset
from tta_lib.data.class_names import class_list
from tta_lib.data.discovery import is_bank
from tta_lib.encode.survey import refuse_oversized
from tta_lib.engines.choice import device_for
from tta_lib.models.prompt_sets import load_prompts
from tta_lib.models.remembered import remembered_backbone
from tta_lib.models.text_side import with_classes, with_prompts
from tta_lib.registry import load_plugin
from tta_lib.report.tables import write_csv
from tta_lib.support.errors import TTAError
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import require_ours


def _method(
    arguments: Namespace, classes: int, images: int, asking: Asking
) -> tuple[str, dict[str, Any]]:
    name = chosen_method(arguments.method, classes, images, asking)
    return method_choices([name], arguments.set)[name]


def _on_images(
    arguments: Namespace, asking: Asking, write: Callable[[pd.DataFrame], None]
) -> tuple[str, pd.DataFrame]:
    """The method's name, and its answers."""
    if not arguments.classes:
        raise TTAError('Name the classes, as in --classes "cat,dog".')
    dataset = unlabelled_dataset(arguments.folder, arguments.split, arguments.image_column)
    if not arguments.skip_unreadable:
        refuse_oversized(dataset)
    names = class_list(arguments.classes)
    name, options = _method(arguments, len(names), len(dataset), asking)
    shared = ("views", "prompts", "regressor", "min_area", "seed", "engine", "device")
    classifier = Classifier(
        names,
        remembered_backbone(arguments.backbone, device_for(arguments.engine, arguments.device)),
        name,
        options=options,
        flip=not arguments.no_flip,
        **{key: getattr(arguments, key) for key in shared},
    )
    skip, top = arguments.skip_unreadable, arguments.top
    return name, label_dataset(classifier, dataset, skip, True, write, top, asking)


def _as_asked(bank: Bank, arguments: Namespace) -> Bank:
    """A bank keeps its own views, classes and prompts, unless others were typed."""
    typed = {each.partition("=")[0] for each in arguments.argv}
    if not (bank._manifest and bank._prompt_set):
        if flags := sorted(typed & {"--classes", "--prompts", "--backbone"}):
            raise TTAError(f"A feature file has its own classes and model. Leave out {flags[0]}.")
        return bank.take(views=arguments.views if "--views" in typed else None)
    recipe, source = bank._manifest.recipe, bank._manifest.backbone.source
    made_with = {"--backbone": source, "--min-area": recipe.min_area, "--no-flip": not recipe.flip}
    for flag in typed & made_with.keys():
        if getattr(arguments, flag[2:].replace("-", "_")) != made_with[flag]:
            raise TTAError(f"This bank was encoded with another {flag}. Leave that out.")
    if flags := sorted(typed & {"--split", "--image-column"}):
        raise TTAError(f"A bank's images are already chosen. Give {flags[0]} to `tta encode`.")
    bank = bank.take(views=arguments.views if "--views" in typed else None)
    prompts: Any = bank._prompt_set
    if "--prompts" in typed:
        prompts = load_prompts(arguments.prompts, bank.backbone)
    names = class_list(arguments.classes) if arguments.classes else bank.class_names
    if not names:
        raise TTAError('This bank has no classes. Name them, as in --classes "cat,dog".')
    if names != bank.class_names:
        return with_classes(bank, names, prompts, arguments.device)
    return with_prompts(bank, prompts, arguments.device)


def run(arguments: Namespace) -> None:
    out, model = Path(arguments.out).expanduser(), arguments.backbone
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise TTAError(f"--out must name a .csv file, not {out}.")
    if arguments.known and Path(arguments.known).expanduser().resolve() == out.resolve():
        raise TTAError(f"{out} holds your labels, and is never written to. Give another --out.")
    for path in arguments.plugin:
        load_plugin(path)
    require_ours(out.parent, "tta predict", [out.name])

    def write(table: pd.DataFrame) -> None:
        # The answers are kept until this succeeds, so a late refusal loses nothing.
        with staged_folder(out.parent, "tta predict", outdated=()) as stage:
            write_csv(table, stage / out.name)

    asking = Asking(arguments.known, arguments.ask or 0, arguments.sample or 0)
    if is_bank(source := Path(arguments.folder).expanduser()) or source.suffix == ".npz":
        bank = _as_asked(load_bank(arguments.folder), arguments)
        name, options = _method(arguments, len(bank.class_names), len(bank), asking)
        given = {key: getattr(arguments, key) for key in ("top", "seed", "device", "regressor")}
        table = predict_bank(bank, name, **given, **asking._asdict(), **options)
        model = bank.backbone
        write(table)
    else:
        name, table = _on_images(arguments, asking, write)
    skipped = int(table["label"].isna().sum())
    known = int(table["known"].sum()) if "known" in table else 0
    name = f"few-labels (given {known} of your labels)" if known else name
    print(
        f"{out}: labelled {len(table) - skipped} images with {name} on {model}, "
        f"using {table.attrs['views_used']:.1f} views of each. Skipped {skipped} unreadable."
    )
    if "accuracy" in table.attrs:
        print(
            "Without the labels of your random sample of {}, it gets {:.1f}% of those images right "
            "(95% interval {:.1f} to {:.1f}).".format(
                table.attrs["sample"], *table.attrs["accuracy"]
            )
        )
    if arguments.ask or arguments.sample:
        print(
            "On each row that is numbered under `ask` or `sample`, correct the label or put yes "
            "under `known`. Then give that file as --known, with a new --out."
        )
