"""The baselines' names."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tta_lib.baselines.adapt import Adapt
from tta_lib.baselines.awt import Awt
from tta_lib.baselines.bca import Bca
from tta_lib.baselines.c_tpt import CalibratedTpt
from tta_lib.baselines.difftpt import DiffTpt
from tta_lib.baselines.dmn import Dmn, DmnOracle
from tta_lib.baselines.dota import Dota
from tta_lib.baselines.dpe import Dpe
from tta_lib.baselines.dynaprompt import DynaPrompt
from tta_lib.baselines.ml_tta import MlTta
from tta_lib.baselines.mta import Mta
from tta_lib.baselines.r_tpt import RobustTpt
from tta_lib.baselines.rlcf import Rlcf
from tta_lib.baselines.sals import Sals
from tta_lib.baselines.tda import Tda
from tta_lib.baselines.tps import Tps
from tta_lib.baselines.tpt import Tpt
from tta_lib.baselines.transclip import TransClip
from tta_lib.baselines.ttl import Ttl
from tta_lib.baselines.zero import Zero
from tta_lib.methods.base import Method

__all__: list[str] = []


def using(method: Callable[..., Method], selector: str, **options: Any) -> Callable[..., Method]:
    """`make_method` turns the selector's name into the selector."""
    return partial(method, selector=selector, **options)


BASELINES: dict[str, Callable[..., Method]] = {
    "zero": Zero,
    "mta": Mta,
    "tda": Tda,
    "bca": Bca,
    "tps": Tps,
    "dpe": Dpe,
    "awt": Awt,
    "tpt": Tpt,
    "c-tpt": CalibratedTpt,
    "r-tpt": RobustTpt,
    "sals": Sals,
    "dmn": Dmn,
    "dmn-oracle": DmnOracle,
    "dota": Dota,
    "adapt": Adapt,
    "transclip": TransClip,
    "dynaprompt": DynaPrompt,
    "ml-tta": MlTta,
    "rlcf": Rlcf,
    "difftpt": DiffTpt,
    "ttl": Ttl,
    "tpt+rta": using(Tpt, "rta"),
    "awt+rta": using(Awt, "rta"),
    "dpe+rta": using(Dpe, "rta"),
}
