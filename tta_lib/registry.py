"""Each method once: its name, its class and any options that the name sets. Plug-ins join here.

This loads no heavy library, so that a mistyped name is refused at once. What a method needs is
its class's `needs`, and evaluate/building.py supplies it.
"""

import hashlib
import inspect
import json
import pkgutil
import re
import sys
import traceback
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from tta_lib.support.errors import PLUGIN_FILES, TTAError, blaming_plugins, unknown
from tta_lib.support.files import digest
from tta_lib.support.paths import SAMPLES
from tta_lib.support.text_files import read_text

if TYPE_CHECKING:
    from tta_lib.methods import Method


class Entry(NamedTuple):
    kind: "str | type[Method]"  # a built-in one is named, and imported when it is wanted
    options: Mapping[str, Any] = {}


_SELECTION, _SURE = "methods.selection:ViewSelection", "methods.sure_fast:IncrementalSure"
_LEARNT = json.loads((SAMPLES / "rta-plus.json").read_text("utf-8"))["cue_weights"]
_CUES, _RTA = {"cue_weights": list(_LEARNT.values())}, {"selector": "rta"}

METHODS = {
    "zero-shot": Entry("methods.base:ZeroShot"),
    "entropy": Entry(_SELECTION, {"selector": "entropy"}),
    "rta": Entry(_SELECTION, _RTA),
    "max-prob": Entry(_SELECTION, {"selector": "max-prob"}),
    "max-prob-base": Entry(_SELECTION, {"selector": "max-prob-base"}),
    "random": Entry(_SELECTION, {"selector": "random"}),
    "all-views": Entry(_SELECTION, {"keep": 1.0}),
    "ceiling": Entry("methods.ceiling:Ceiling"),
    "wrong-label": Entry("methods.ceiling:WrongLabel"),
    "sure": Entry(_SURE),
    "proto-only": Entry(_SURE, {"graph": False}),
    "sure-plus": Entry("methods.ours.sure_plus:SurePlus"),
    "rta-plus": Entry("methods.ours.rta_plus:RtaPlus", _CUES),
    "adaptive": Entry("methods.ours.adaptive:Adaptive", _CUES),
    "collection": Entry("methods.ours.collection:Collection"),
    "combined": Entry("methods.ours.combined:Combined", _CUES),
    "zero": Entry("baselines.zero:Zero"),
    "mta": Entry("baselines.mta:Mta"),
    "tda": Entry("baselines.tda:Tda"),
    "bca": Entry("baselines.bca:Bca"),
    "tps": Entry("baselines.tps:Tps"),
    "dpe": Entry("baselines.dpe:Dpe"),
    "awt": Entry("baselines.awt:Awt"),
    "tpt": Entry("baselines.tpt:Tpt"),
    "c-tpt": Entry("baselines.c_tpt:CalibratedTpt"),
    "r-tpt": Entry("baselines.r_tpt:RobustTpt"),
    "sals": Entry("baselines.sals:Sals"),
    "dmn": Entry("baselines.dmn:Dmn"),
    "dmn-oracle": Entry("baselines.dmn:DmnOracle"),
    "dota": Entry("baselines.dota:Dota"),
    "adapt": Entry("baselines.adapt:Adapt"),
    "transclip": Entry("baselines.transclip:TransClip"),
    "adapt-set": Entry("baselines.adapt:AdaptSet"),
    "stata": Entry("baselines.stata:StatA"),
    "dynaprompt": Entry("baselines.dynaprompt:DynaPrompt"),
    "ml-tta": Entry("baselines.ml_tta:MlTta"),
    "rlcf": Entry("baselines.rlcf:Rlcf"),
    "difftpt": Entry("baselines.difftpt:DiffTpt"),
    "ttl": Entry("baselines.ttl:Ttl"),
    "tpt+rta": Entry("baselines.tpt:Tpt", _RTA),
    "awt+rta": Entry("baselines.awt:Awt", _RTA),
    "dpe+rta": Entry("baselines.dpe:Dpe", _RTA),
    "sure+rta": Entry(_SURE, _RTA | {"views": "pooled"}),
}
OWN_SELECTORS: dict[str, Callable[..., Any]] = {}
_BUILT_IN = frozenset(METHODS)
MethodClass = TypeVar("MethodClass", bound="type[Method]")
AnySelector = TypeVar("AnySelector", bound=Callable[..., Any])
_NEIGHBOURS: set[str] = set()  # the files that plug-ins import from their own folders
_LOADED: dict[str, str] = {}  # a file -> its hash then, since it may be edited while Python runs
_REGISTERED_BY: dict[str, tuple[str, int]] = {}  # a name -> a plug-in's file and line


def entry_of(name: str) -> Entry:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]


def method_class(name: str) -> "type[Method]":
    kind = entry_of(name).kind
    return pkgutil.resolve_name(f"tta_lib.{kind}") if isinstance(kind, str) else kind


def _check_new_name(name: object) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise TTAError(f'Register under a lower-case name, such as "my-method", not {name!r}')
    if name in _BUILT_IN:
        raise TTAError(f"{name!r} is a built-in method. Register yours under another name")
    frames = [frame for frame in traceback.extract_stack() if frame.filename in PLUGIN_FILES]
    if frames:  # a notebook's cell may be run again, and so may replace its own method
        place = str(frames[0].filename), frames[0].lineno or 0
        if (first := _REGISTERED_BY.setdefault(name, place)) != place:
            raise TTAError(
                f"{name!r} is registered twice, first in {first[0]}, line {first[1]}. Only one of "
                "them could run, so rename one"
            )


def register_method(name: str) -> Callable[[MethodClass], MethodClass]:
    """Decorate a `Method` subclass. Its keyword arguments become its options."""
    _check_new_name(name)

    def register(method: MethodClass) -> MethodClass:
        from tta_lib.methods import Method

        if not (isinstance(method, type) and issubclass(method, Method)):
            raise TTAError(f"{name} must be a subclass of tta_lib.Method")
        if method.needs.label:
            raise TTAError(f"{name} cannot be an oracle: a plug-in is never given labels")
        # A plug-in declares these two by a flag and by an argument: see docs/own-methods.md.
        encoder = inspect.signature(method).parameters.get("prompt_encoder")
        method.needs = method.needs._replace(
            views=getattr(method, "needs_views", method.needs.views),
            text_passes=method.needs.text_passes
            or 3 * bool(encoder and encoder.default is encoder.empty),
        )
        METHODS[name] = Entry(method)
        return method

    return register


def register_selector(name: str) -> Callable[[AnySelector], AnySelector]:
    """Decorate a function (views, logits, boxes) -> costs, or a class whose objects are such.

    It becomes a method of that name, and a `selector` for others. Further arguments are options.
    """
    _check_new_name(name)

    def register(selector: AnySelector) -> AnySelector:
        OWN_SELECTORS[name] = selector
        METHODS[name] = Entry(_SELECTION, {"selector": name})
        return selector

    return register


def plugin_hashes(plugin: str | None = None) -> list[dict[str, str]]:
    """The SHA-256 of one plug-in or of each, and of the neighbours that are imported, as loaded."""
    plugins = {plugin} if plugin else PLUGIN_FILES
    folders = {Path(file).parent for file in plugins}
    beside = (file for file in _NEIGHBOURS if folders & set(Path(file).parents))
    return [
        {"file": Path(file).name, "sha256": _LOADED[file]} for file in sorted({*plugins, *beside})
    ]


def _note_content(file: Path) -> None:
    _LOADED[str(file)] = hashlib.sha256(file.read_bytes()).hexdigest()


def load_plugin(path: str | Path) -> list[str]:
    """Run a file, as Python would, and return the names that it registered."""
    file = Path(path).expanduser().absolute()
    try:
        code = compile(read_text(file), str(file), "exec")
    except SyntaxError as error:
        raise TTAError(f"{file}, line {error.lineno}: SyntaxError: {error.msg}.") from None
    module = types.ModuleType(f"tta_plugin_{digest(str(file))[:12]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    PLUGIN_FILES.add(str(file))
    _note_content(file)
    for name, (owner, _) in list(_REGISTERED_BY.items()):
        if owner == str(file) or name not in METHODS:
            del _REGISTERED_BY[name]
    before, imported = dict(METHODS), set(sys.modules)
    sys.path.insert(0, str(file.parent))  # so that it can import its neighbours
    try:
        with blaming_plugins():
            exec(code, module.__dict__)
    finally:
        sys.path.remove(str(file.parent))
    for top in {name.partition(".")[0] for name in set(sys.modules) - imported} - {"tta_lib"}:
        for neighbour in [*file.parent.glob(f"{top}.py"), *file.parent.glob(f"{top}/**/*.py")]:
            _NEIGHBOURS.add(str(neighbour))
            _note_content(neighbour)
    names = [name for name, method in METHODS.items() if before.get(name) is not method]
    if not names:
        raise TTAError(
            f'{file} registers nothing. Put @tta_lib.register_method("NAME") on a Method subclass, '
            'or @tta_lib.register_selector("NAME") on a function.'
        )
    return names
