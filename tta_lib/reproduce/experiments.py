"""Running variants on a profile's banks, with a reason for whatever cannot run."""

import math
import tempfile
import warnings
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tta_lib.bank import Bank
from tta_lib.bank.overlap import shared_rows
from tta_lib.baselines.regressors import not_installed
from tta_lib.data.benchmarks import BENCHMARKS
from tta_lib.evaluate import Comparison, compare, method_for
from tta_lib.evaluate.building import needs_of, uses_regressor
from tta_lib.evaluate.cells import Setup
from tta_lib.evaluate.comparison import obstacle
from tta_lib.evaluate.results import ZERO_SHOT
from tta_lib.models.descriptions import descriptions_of
from tta_lib.models.text_side import (
    BUNDLED_CUPL,
    WITH_CUPL,
    bundled_prompts,
    model_of,
    prompts_for,
    with_prompts,
)
from tta_lib.registry import load_plugin, method_class
from tta_lib.regressor.recipes import FEWEST_ROWS, Training
from tta_lib.regressor.training import regression_rows
from tta_lib.reproduce import outlines
from tta_lib.reproduce.banks import open_source
from tta_lib.reproduce.plan import plan_sources
from tta_lib.reproduce.protocols import authors_protocol
from tta_lib.reproduce.settings import Settings
from tta_lib.reproduce.sources import Role, Source
from tta_lib.support.errors import TTAError, TTAWarning, warn

NOT_HERE = "its bank is not in this run, and no stored answers have this code and these settings"


class Variant:
    """A row of a table: a method and its options.

    `prompts` replaces the bank's, and "authors" also takes its authors' views. `first_views` takes
    that many of each image. `training` changes how RTA's regressor is trained: see `Training`.
    """

    def __init__(
        self,
        method: str,
        /,
        prompts: str | None = None,
        first_views: int | None = None,
        training: Mapping[str, Any] = {},
        **options: Any,
    ) -> None:
        self.method, self.options, self.training = method, options, training
        self.prompts, self.first_views = prompts, first_views


Variants = Mapping[str, Variant | str]  # by label. A text is a method's name


class Trial(NamedTuple):
    """Variants on one bank."""

    run: Comparison  # with those that have answers
    banks: dict[str, Bank]  # as each of them gets it
    reasons: dict[str, str]  # why each other has none
    varying: set[str]  # those that remember, so that the order matters


class Experiments:
    """A profile's banks, those of earlier runs, and the comparisons that its settings allow."""

    computes = True

    def __init__(self, settings: Settings, sources: list[Source] | None = None) -> None:
        self.settings = settings
        self.plugged_in = [name for path in settings.plugin for name in load_plugin(path)]
        self._given_sources = sources
        self._banks: dict[Role, list[Bank]] = {}
        self._reprompted: dict[tuple[Bank, str], Bank | str] = {}
        self._origins: dict[Bank, Bank] = {}
        self._warned: set[str] = set()
        self._load_failures: dict[str, str | None] = {}

    @cached_property
    def _sources(self) -> list[Source]:
        return plan_sources(self.settings) if self._given_sources is None else self._given_sources

    @cached_property
    def _store(self) -> Path:
        """With no folder of answers, tables still share theirs until the notebook ends."""
        if self.settings.answers:
            return Path(self.settings.answers).expanduser()
        self._scratch = tempfile.TemporaryDirectory(prefix="tta-")
        return Path(self._scratch.name)

    def _warn(self, message: str) -> None:
        warn(message)

    def _open(self, source: Source) -> Bank:
        return open_source(source, self.settings)

    def is_here(self, bank: Bank) -> bool:
        """Whether this run has the bank itself, and not just an earlier run's answers."""
        return bank.has_features

    def banks(self, role: Role, family: str | None = None) -> list[Bank]:
        """The banks with a role, as docs/notebooks.md lists them, and of a family."""
        if role not in self._banks:
            own = found = [self._open(source) for source in self._sources if source.role == role]
            if self.settings.answers and self.settings.profile != "sample":
                if self.computes:
                    outlines.keep(self._store, role, own)
                found = outlines.with_earlier(self._store, role, own)
            if len(found) > len(own):
                models, order = list(dict.fromkeys(b.backbone for b in found)), [*BENCHMARKS, None]
                found.sort(key=lambda b: (models.index(b.backbone), order.index(b.benchmark)))
            self._banks[role] = found
        return [bank for bank in self._banks[role] if family in (None, bank.family)]

    def view_counts(self, bank: Bank) -> list[int]:
        """The `view_counts` parameter, as far as this bank's views go."""
        return sorted({min(count, bank.views) for count in self.settings.view_counts})

    def row_counts(self, like: Bank) -> list[int]:
        """The `row_counts` parameter, as far as this backbone's confident images go."""
        how, most = self.training(like), max(self.settings.row_counts)
        if how and not self.is_here(how.bank):  # nothing says how many of them were confident
            return []
        if how and how.bank.has_features:
            most = len(regression_rows(how.without(like).bank, how.confidence, most)[0]) or most
        return sorted({min(count, most) for count in self.settings.row_counts})

    def training(self, like: Bank, **changes: Any) -> Training | None:
        """How RTA's regressor is trained for this bank's backbone, if there are images for it."""
        found = (bank for bank in self.banks("regression") if bank.backbone == like.backbone)
        usual = {"bank": next(found, None), "confidence": self.settings.confidence}
        given: dict[str, Any] = usual | {"seed": self.settings.seed} | changes
        return Training(**given) if given["bank"] else None

    def coop(self, bank: Bank) -> str:
        """The CoOp checkpoint for this bank's backbone. It is empty if there is none."""
        pairs = zip(self.settings.backbones, self.settings.coop, strict=False)
        source = getattr(bank._manifest and bank._manifest.backbone, "source", None)
        return next((path for name, path in pairs if name in (source, bank.backbone)), "")

    def descriptions(self, bank: Bank, folder: str | None) -> str | None:
        """The file of descriptions that a folder has for this bank, if it has one."""
        found = descriptions_of(bank, Path(folder).expanduser()) if folder else None
        return str(found) if found else None

    def reprompted(self, bank: Bank, prompts: str) -> Bank | str:
        """`bank` with other prompts, or why it cannot have them."""
        key = self._origins.get(bank, bank), prompts
        if key not in self._reprompted:
            try:
                found = self._reprompted[key] = self._with_prompts(*key)
            except TTAError as error:
                return str(error).rstrip(".")
            if isinstance(found, Bank):
                self._origins[found] = key[0]
        return self._reprompted[key]

    def _with_prompts(self, bank: Bank, prompts: str) -> Bank | str:
        if not prompts:
            return "no checkpoint; set coop"
        cupl = self.descriptions(bank, self.settings.cupl)
        is_bundled = prompts == WITH_CUPL and not cupl
        if is_bundled and self.is_here(bank) and bundled_prompts(bank, BUNDLED_CUPL) is None:
            return "it needs CuPL's sentences; set cupl"
        wanted = BUNDLED_CUPL if is_bundled else prompts_for(bank, prompts, cupl)
        if bank._prompt_set and wanted.templates == bank._prompt_set.templates:
            return bank
        outline = replace(bank, prompts=wanted.name, _prompt_set=wanted)
        if not self.is_here(bank):
            forms = (outline, outline.take(views=1))  # an authors' protocol may take one view
            is_known = any(self._compare(each, [ZERO_SHOT], compute=False).names for each in forms)
            return outline if is_known else NOT_HERE
        sentences = sum(map(len, (wanted.descriptions or {}).values()))
        count = sentences or len(wanted.templates) * len(bank.class_names)
        if bundled_prompts(bank, wanted) is None and (reason := self.model_obstacle(bank, count)):
            return reason
        if not bank.has_features:
            return outline
        return with_prompts(bank, prompts, self.settings.device, descriptions=cupl)

    def load_failure(self, bank: Bank) -> str | None:
        """A prepared bank serves most methods without its model, so that is no reason to stop."""
        if bank.backbone not in self._load_failures:
            self._load_failures[bank.backbone] = None
            try:
                model_of(bank, self.settings.device)
            except TTAError as error:
                self._warn(f"Whatever needs the model itself is not run. {error}")
                self._load_failures[bank.backbone] = f"{bank.backbone} could not be loaded"
        return self._load_failures[bank.backbone]

    def model_obstacle(self, bank: Bank, prompts: int) -> str | None:
        """Why `prompts` prompts cannot go through this bank's text tower, if they cannot."""
        if self.settings.profile == "sample":
            return "the sample profile has no model; run the laptop profile"
        if bank.fingerprint is None:
            return "a feature file has no model"
        if self.settings.prompt_limit and prompts > self.settings.prompt_limit:
            return "too many prompts for this profile; raise prompt_limit, on a GPU"
        return self.load_failure(bank)

    def extras(self, name: str, bank: Bank) -> dict[str, str]:
        """The path that a baseline needs beyond a bank: EXTRAS/DATASET/OPTION, if it is there."""
        option, _ = needs_of(name, {}).extra
        title = bank.name.rpartition(", ")[0] if bank.synthetic else bank.name
        paths = [s.dataset.root for s in self._sources if s.dataset and s.title == title]
        if option != "images" or not paths:
            folder = Path(self.settings.extras or "").expanduser() / title
            places = [folder / option, folder / f"{option}.txt"] if self.settings.extras else []
            paths = [path for path in places if option and path.exists()]
        return {option: str(paths[0])} if paths else {}

    def _obstacle(self, bank: Bank, setup: Setup) -> str | None:
        """Why a cell that the store lacks cannot be computed."""
        needs, how, views = setup.needs, setup.regressor, len(bank) * bank.views
        if uses_regressor(setup.name, setup.options):
            if how is None:
                return "there is no regression set for this backbone"
            if how.labels == "true" and not (
                len(how.bank.class_names) == 1000 and how.bank.scored.all()
            ):
                return "the regression set has no ImageNet labels"
            if how.bank not in self.banks("regression") and shared_rows(how.bank, bank).any():
                return "it would train on test images"
            if len(how.bank) < FEWEST_ROWS:
                return "there are too few images to train its regressor on"
            if reason := not_installed(how.kind):
                return reason
        if needs.transformer and bank.from_resnet:
            return "it adapts a transformer"
        if needs.transformer and views > (self.settings.view_limit or math.inf):
            return "too many views for this profile; raise view_limit, on a GPU"
        prompts = needs.text_passes * len(bank) * len(bank.class_names)
        if not self.is_here(bank) or (how and not self.is_here(how.bank)):
            limit = self.settings.prompt_limit or math.inf
            return self.model_obstacle(bank, prompts) if prompts > limit else NOT_HERE
        uses_model = prompts or needs.transformer or setup.options.get("descriptions")
        if uses_model and (reason := self.model_obstacle(bank, prompts)):
            return reason
        option, what = needs.extra
        if what and option not in setup.options:
            return f"it needs {what}; set extras"
        return obstacle(bank, setup) or self._failure_to_build(bank, setup)

    def _failure_to_build(self, bank: Bank, setup: Setup) -> str | None:
        """What only the features or the files can show. A regressor is kept for the run."""
        draws = (
            self.settings.orders if setup.regressor else int(setup.needs.extra[0] in setup.options)
        )
        try:
            for draw in range(draws * self.computes):
                given = {"device": self.settings.device, "regressor": setup.regressor_of(draw)}
                method_for(bank, setup.name, **given, **setup.options)
        except TTAError as error:
            self._warn(f"{setup.label} is not run on {bank.name}. {error}")
            return "its regressor cannot be trained" if setup.regressor else "its extras do not fit"
        return None

    def _task(self, bank: Bank, variant: Variant) -> tuple[Bank | str, int]:
        """The bank with this variant's prompts, or why there is none; and its number of views."""
        prompts, views = variant.prompts, variant.first_views or bank.views
        if prompts == "authors":
            try:
                prompts, views, _ = authors_protocol(variant.method, bank)
            except TTAError:
                return "this bank is not one that its authors' protocol fits", 0
        if views > bank.views:
            return f"this bank has {bank.views} views", 0
        if views == 1 and needs_of(variant.method, variant.options).views:
            return "it needs augmented views, and this bank has one", 0
        return bank if prompts is None else self.reprompted(bank, prompts), views

    def _compare(self, bank: Bank, choices: Any, **changes: Any) -> Comparison:
        usual = {name: getattr(self.settings, name) for name in ("orders", "seed", "device")}
        usual["stream"] = "shuffled" if bank.multi_label else self.settings.stream_kind
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TTAWarning)
            run: Comparison = compare(bank, choices, store=self._store, **(usual | changes))
        for message in {str(warning.message) for warning in caught} - self._warned:
            self._warned.add(message)
            self._warn(message)
        return run

    def trial(self, bank: Bank, variants: Variants, **changes: Any) -> Trial:
        """Each variant's answers: from the store, or computed now. `changes` are for `compare`."""
        groups: dict[tuple[Bank, int], dict[str, Any]] = {(bank, bank.views): {}}
        reasons, banks, runs, varying = {}, dict[str, Bank](), list[Comparison](), set()
        for label, each in variants.items():
            variant = Variant(each) if isinstance(each, str) else each
            task, views = self._task(bank, variant)
            options = self.extras(variant.method, bank) | variant.options
            if uses_regressor(variant.method, options):
                options["regressor"] = self.training(bank, **variant.training)
            if method_class(variant.method).streaming:
                varying.add(label)
            if isinstance(task, str):
                reasons[label] = task
            else:
                groups.setdefault((task, views), {})[label] = variant.method, options
        for (whole, views), own in groups.items():
            task = whole.take(views=views)
            choices: dict[str, Any] = {ZERO_SHOT: ZERO_SHOT} | own
            run = self._compare(task, choices, compute=False, **changes)
            lacking = [Setup(n, c, task, None) for n, c in choices.items() if n not in run.names]
            found = {setup: self._obstacle(task, setup) for setup in lacking}
            reasons |= {s.label: why for s, why in found.items() if why and s.label in own}
            ready = {label: choice for label, choice in own.items() if label not in reasons}
            if due := [setup for setup in found if not found[setup]]:
                run = self._complete(task, ready or [ZERO_SHOT], due, changes) or run
            banks |= dict.fromkeys(ready, task)
            runs.insert(0 if ZERO_SHOT in own else len(runs), run)  # the first one's counts
        outcomes: Any = [run.outcomes for run in runs]
        names = [label for label in variants if label in banks]
        given = {label: each for run in runs for label, each in run.options.items()}
        merged = replace(runs[0], names=names, outcomes=ChainMap(*outcomes), options=given)
        return Trial(merged, banks, reasons, varying)

    def _complete(
        self, bank: Bank, choices: Any, due: list[Setup], changes: dict[str, Any]
    ) -> Comparison | None:
        """`due` are those of the `choices` that the store lacks. A dry run only notes them."""
        return self._compare(bank, choices, **changes)
