"""`tta reproduce --dry-run`: what a run would fill in and cost, and what would stop it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tta_lib import load_bank
from tta_lib.bank import Bank
from tta_lib.course.saver import WRITER
from tta_lib.data.images import open_image
from tta_lib.data.lines import read_lines
from tta_lib.models.availability import where_is
from tta_lib.models.descriptions import descriptions_of, read_descriptions, sentences_of
from tta_lib.models.prompt_sets import load_prompts
from tta_lib.registry import load_plugin
from tta_lib.reproduce.banks import describe_plan, needs_encoding, open_source
from tta_lib.reproduce.old_pieces import rows_of_pieces
from tta_lib.reproduce.plan import plan_and_repeats
from tta_lib.reproduce.rehearsal import Rehearsal
from tta_lib.reproduce.run import chosen_notebooks, files_to_replace, not_run, settings_for
from tta_lib.reproduce.sources import Source
from tta_lib.support.errors import TTAError, some
from tta_lib.support.files import require_folder_path
from tta_lib.support.folders import cache_root
from tta_lib.support.ownership import require_ours

IMAGES_TRIED = 8  # of each dataset. The run itself decodes every one before it encodes any


def dry_run(parameters: Mapping[str, Any], only: Sequence[str], out: Path | None) -> None:
    """Print the plan, and raise an error if the run would not get through it."""
    settings, _, out = settings_for(parameters, out)
    problems: list[str] = []

    def tried(check: Callable[[], Any]) -> Any:
        try:
            return check()
        except (TTAError, OSError) as error:
            problems.append(str(error))

    found, left_out = plan_and_repeats(settings, problems)
    sources = [source for source in found if tried(partial(_can_be_read, source, settings))]
    plugins = [path for path in settings.plugin if tried(partial(load_plugin, path))]
    run = Rehearsal(replace(settings, plugin=plugins), sources)
    print(describe_plan(sources, settings, left_out), "\n\nModels:", sep="")
    for name in dict.fromkeys(
        s.backbone for s in sources if s.backbone and settings.profile != "sample"
    ):
        is_needed = any(s.backbone == name and needs_encoding(s, settings) for s in sources)
        try:
            print(f"  {name}: {where_is(name)}")
        except TTAError as error:
            print(f"  {error}")
            problems += [str(error)] * is_needed
            run.missing_models |= {
                s.manifest.backbone.name for s in sources if s.manifest and s.backbone == name
            }
    for check in _file_checks(run):
        tried(check)
    notebooks = [path for path in chosen_notebooks(only) if not not_run(path, sources)]
    for path in chosen_notebooks(only):
        if entry := not_run(path, sources):
            print(f"{path.stem}: {entry['status']}.")
    for folder in (out, Path(str(settings.answers)), cache_root()):
        tried(partial(require_folder_path, folder))
    for names in tried(partial(files_to_replace, notebooks, out, settings)) or ():
        tried(partial(require_ours, out, WRITER, names))
    tried(partial(rows_of_pieces, out))
    for path in notebooks:
        tried(partial(run.rehearse, path))
    print(f"\n{run.describe_tables()}\n\n{run.describe_costs()}\n")
    if not sources:
        problems.append(f"{settings.data} holds no dataset that can be read.")
    if problems := list(dict.fromkeys(problems)):
        raise TTAError("\n  ".join(["The run would stop. Mend these first:", *problems]))
    print("Nothing was written. Without --dry-run, the same command starts the run.")


def _can_be_read(source: Source, settings: Any) -> bool:
    if (dataset := source.dataset) is None:
        return bool(open_source(source, settings))
    if (
        not settings.skip_unreadable
        and not source.shift
        and source.backbone == settings.backbones[0]
    ):
        gone = [] if dataset.pack else [p for p in dataset.paths if not (dataset.root / p).exists()]
        if gone:
            raise TTAError(f"{dataset.name} lacks {some(gone)}, below {dataset.root}.")
        for path in dataset.subset(IMAGES_TRIED).paths:
            open_image(dataset.file(path))
    return True


def _file_checks(run: Rehearsal) -> Iterator[Callable[[], Any]]:
    settings = run.settings

    def sentences(bank: Bank, folder: str) -> None:
        if path := descriptions_of(bank, Path(folder).expanduser()):
            sentences_of(bank.class_names, read_descriptions(path), path)

    yield from (
        partial(load_prompts, *pair)
        for pair in zip(settings.coop, settings.backbones, strict=False)
    )
    yield from (
        partial(load_prompts, each) for each in (settings.rta_prompts, settings.sure_prompts)
    )
    for bank in filter(
        run.is_here, run.banks("views") + run.banks("multi-label") + run.banks("stream")
    ):
        yield from (
            partial(sentences, bank, f) for f in (settings.descriptions, settings.cupl) if f
        )
        yield from (partial(load_bank, path) for path in run.extras("rlcf", bank).values())
        yield from (partial(read_lines, Path(path)) for path in run.extras("ml-tta", bank).values())
