"""Running methods on a profile's banks, with a reason for whatever cannot run."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tta_lib.bank import Bank
from tta_lib.evaluate import Comparison, compare, method_for
from tta_lib.evaluate.building import needs_of
from tta_lib.evaluate.comparison import Choice
from tta_lib.models.descriptions import descriptions_of
from tta_lib.models.prompt_sets import Prompts, load_prompts
from tta_lib.models.text_side import bundled_prompts, model_of, prompts_for, with_prompts
from tta_lib.registry import entry_of, load_plugin
from tta_lib.regressor.stored import Regressor
from tta_lib.regressor.training import train_regressor
from tta_lib.reproduce.finished import outcomes_once
from tta_lib.reproduce.pieces import Piece, earlier_pieces
from tta_lib.reproduce.plan import plan_sources
from tta_lib.reproduce.protocols import authors_protocol, compare_as_published
from tta_lib.reproduce.settings import Settings
from tta_lib.reproduce.sources import HOW_TO_ADD, Role, Source
from tta_lib.reproduce.store import open_source
from tta_lib.reproduce.trials import Trials
from tta_lib.support.errors import TTAError, TTAWarning, warn

Methods = Mapping[str, Choice]
_TESTED: dict[str, list[Role]] = {
    "03b": ["views", "multi-label"],
    "05": ["views", "stream", "features", "tuning"],
}
_ANY = list(dict.fromkeys(role for roles in _TESTED.values() for role in roles))


def _ranks_by_rta(name: str, options: Mapping[str, Any]) -> bool:
    return {**entry_of(name).options, **options}.get("selector") == "rta"


class Experiments:
    """A profile's banks, and the comparisons that its settings allow."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.plugged_in = [name for path in settings.plugin for name in load_plugin(path)]
        self._banks: dict[Role, list[Bank]] = {}
        self._regressors: dict[str | None, Regressor] = {}
        self._warned: set[str] = set()
        self._load_failures: dict[str, str | None] = {}

    def _warn(self, message: str) -> None:
        warn(message)

    @cached_property
    def _sources(self) -> list[Source]:
        return plan_sources(self.settings)

    def record_use(self, bank: Bank, role: str) -> None:
        """For a subclass that keeps a record."""

    def banks(self, role: Role, family: str | None = None) -> list[Bank]:
        """The profile's banks with a role, as docs/notebooks.md lists them, and of a family."""
        found = [bank for bank in self.on_offer(role) if family in (None, bank.family)]
        for bank in found:
            self.record_use(bank, role)
        return found

    def on_offer(self, role: Role) -> list[Bank]:
        if role not in self._banks:
            sources = [source for source in self._sources if source.role == role]
            self._banks[role] = [open_source(source, self.settings) for source in sources]
        return self._banks[role]

    def tested_in(self, notebook: str) -> list[Bank]:
        """The banks that a reproduction can have results on."""
        return [bank for role in _TESTED.get(notebook, _ANY) for bank in self.on_offer(role)]

    def earlier_pieces(self, notebook: str) -> list[Piece]:
        if not (self.settings.pieces and notebook in _TESTED):
            return []
        folder, regression = Path(self.settings.pieces), self.on_offer("regression")
        return earlier_pieces(folder, notebook, self.settings, self.tested_in(notebook), regression)

    @property
    def _running(self) -> dict[str, Any]:
        """`compare`'s keywords. With `pieces`, a method runs on a bank just once."""
        usual = {name: getattr(self.settings, name) for name in ("orders", "seed", "device")}
        return usual | ({"_run": outcomes_once} if self.settings.pieces else {})

    def bank(self, role: Role, like: Bank | None = None) -> Bank:
        """The first bank with this role, from the same backbone as `like`."""
        for bank in self.banks(role):
            if like is None or bank.fingerprint == like.fingerprint:
                return bank
        raise TTAError(
            f"This lesson needs {HOW_TO_ADD.get(role, 'an .npz of features')} in `data`."
        )

    def regressable(self, banks: Iterable[Bank]) -> list[Bank]:
        """Those of `banks` whose backbone has a regression set, as RTA needs."""
        covered = {bank.fingerprint for bank in self.banks("regression")}
        return [bank for bank in banks if bank.fingerprint in covered]

    def view_counts(self, bank: Bank) -> list[int]:
        """The `view_counts` parameter, as far as this bank's views go."""
        return sorted({min(count, bank.views) for count in self.settings.view_counts})

    def reprompted(self, bank: Bank, prompts: str) -> Bank | str:
        """`bank` with other prompts, or why it cannot have them."""
        obstacle = self._prompt_obstacle(bank, load_prompts(prompts, bank.backbone))
        return obstacle or with_prompts(bank, prompts, self.settings.device)

    def _prompt_obstacle(self, bank: Bank, wanted: Prompts) -> str | None:
        if wanted.name == bank.prompts or bundled_prompts(bank, wanted) is not None:
            return None
        sentences = sum(map(len, (wanted.descriptions or {}).values()))
        return self.model_obstacle(bank, sentences or len(wanted.templates) * len(bank.class_names))

    def backbone_names(self) -> list[str]:
        """What banks call each of the `backbone` parameter's entries."""
        sources = (source for source in self._sources if source.role == "views")
        pairs = list(zip(self.banks("views"), sources, strict=True))
        return [
            next((bank.backbone for bank, s in pairs if s.backbone == name), name)
            for name in self.settings.backbones
        ]

    def descriptions(self, bank: Bank) -> str | None:
        """The file of AWT's descriptions for this bank, if the `descriptions` folder has one."""
        if not self.settings.descriptions or self.model_obstacle(bank, 0):
            return None
        found = descriptions_of(bank, Path(self.settings.descriptions).expanduser())
        return str(found) if found else None

    def as_published(self, bank: Bank, names: Iterable[str]) -> list[Comparison]:
        """Those of the methods that can run on `bank` under their authors' protocols."""
        cupl = self.settings.cupl and descriptions_of(bank, Path(self.settings.cupl).expanduser())
        ready = []
        for name in names:
            try:
                wanted = prompts_for(bank, authors_protocol(name, bank).prompts, cupl or None)
            except TTAError:
                continue
            if not self._prompt_obstacle(bank, wanted):
                ready.append(name)
        return compare_as_published(bank, ready, cupl or None, **self._running)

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

    def regressor(self, like: Bank) -> Regressor:
        """RTA's regressor for the backbone of `like`, trained on no test image."""
        if like.fingerprint not in self._regressors:
            self._regressors[like.fingerprint] = train_regressor(
                self.bank("regression", like),
                exclude=self.banks("views") + self.banks("multi-label"),
                confidence=self.settings.confidence,
                seed=self.settings.seed,
                device=self.settings.device,
            )
        return self._regressors[like.fingerprint]

    def compare(
        self, bank: Bank, methods: Sequence[str] | Methods, join: bool = True, **changes: Any
    ) -> Comparison:
        """`tta_lib.compare` with this lesson's settings. A plug-in's methods `join` it."""
        settings = self.settings
        choices = (
            dict(methods) if isinstance(methods, Mapping) else {name: name for name in methods}
        )
        choices |= {name: name for name in self.plugged_in if join}
        usual = self._running
        usual["stream"] = "shuffled" if bank.multi_label else settings.stream_kind
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", TTAWarning)
            comparison = compare(bank, choices, **(usual | changes))
        for message in (str(warning.message) for warning in caught):
            if message not in self._warned:
                self._warned.add(message)
                self._warn(message)
        return comparison

    def trials(
        self, banks: Iterable[Bank], methods: Methods | Callable[[Bank], Methods], **changes: Any
    ) -> Trials:
        """Each method on each bank where it can run. `methods` may be a function of the bank."""
        trials = Trials(joined=self.plugged_in if changes.get("join", True) else [])
        for bank in banks:
            ready: dict[str, Choice] = {"zero-shot": "zero-shot"}
            obstacles = {}
            for label, choice in (methods(bank) if callable(methods) else methods).items():
                name, options = choice if isinstance(choice, tuple) else (choice, {})
                assert isinstance(name, str)
                extras = self.extras(name, bank)
                if obstacle := self.obstacle(bank, name, {**extras, **options}):
                    obstacles[label] = obstacle
                elif extras:
                    try:
                        ready[label] = method_for(
                            bank, name, device=self.settings.device, **{**extras, **options}
                        )
                    except TTAError as error:
                        self._warn(f"{label} is not run on {bank.name}. {error}")
                        obstacles[label] = "its extras do not fit this bank"
                elif _ranks_by_rta(name, options) and "regressor" not in options:
                    ready[label] = (name, {"regressor": self.regressor(bank), **options})
                else:
                    ready[label] = choice
            trials.runs.append(self.compare(bank, ready, **changes))
            trials.obstacles.append(obstacles)
        return trials

    def extras(self, name: str, bank: Bank) -> dict[str, str]:
        """The path that a baseline needs beyond a bank: EXTRAS/DATASET/OPTION, if it is there."""
        option, _ = needs_of(name, {}).extra
        title = bank.name.rpartition(", ")[0] if bank.synthetic else bank.name
        paths = [s.dataset.root for s in self._sources if s.dataset and s.title == title]
        if option != "images" or not paths:
            folder = (
                Path(self.settings.extras).expanduser() / title if self.settings.extras else None
            )
            paths = (
                [*folder.glob(option), *folder.glob(f"{option}.txt")] if folder and option else []
            )
        return {option: str(paths[0])} if paths else {}

    def obstacle(self, bank: Bank, name: str, options: Mapping[str, Any]) -> str | None:
        needs, classes = needs_of(name, options), len(bank.class_names)
        if isinstance(options.get("regressor"), TTAError):
            return str(options["regressor"])
        if bank.views == 1 and needs.views:
            return "it needs augmented views, and this bank has one"
        if _ranks_by_rta(name, options) and not self.regressable([bank]):
            return "there is no regression set for this backbone"
        if needs.transformer and bank.from_resnet:
            return "it adapts a transformer"
        if needs.transformer and len(bank) * bank.views > (self.settings.view_limit or math.inf):
            return "too many views for this profile; raise view_limit, on a GPU"
        prompts = needs.text_passes * len(bank) * classes
        if (prompts or needs.transformer) and (obstacle := self.model_obstacle(bank, prompts)):
            return obstacle
        option, what = needs.extra
        return f"it needs {what}; set extras" if what and option not in options else None
