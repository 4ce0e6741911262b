"""The settings that the baselines' authors chose for particular benchmarks."""

from tta_lib.bank.bank import NATURAL_SHIFTS
from tta_lib.baselines.adapt import Adapt, AdaptSet
from tta_lib.baselines.c_tpt import CalibratedTpt
from tta_lib.baselines.dota import Dota
from tta_lib.baselines.dpe import Dpe
from tta_lib.baselines.rlcf import Rlcf
from tta_lib.baselines.tda import Tda
from tta_lib.baselines.tps import Tps

# TDA's alpha; TDA's and DPE's beta; DPE's alpha, learning rate and lambda.
_CACHES = {
    "ImageNet": (2, 5, 6, 6e-4, 0.5),
    "ImageNet-A": (2, 5, 6, 3e-4, 2.5),
    "ImageNet-V2": (1, 8, 3, 5e-4, 0.5),
    "ImageNet-R": (1, 8, 3, 6e-4, 0),
    "ImageNet-Sketch": (2.363, 7.45, 7, 6e-4, 0.2),
    "Aircraft": (2, 2, 6, 6e-4, 0.2),
    "Caltech101": (5, 5, 15, 6e-4, 0.2),
    "Cars": (1, 7, 3, 1e-4, 1.5),
    "DTD": (2, 3, 6, 6e-4, 0.2),
    "EuroSAT": (4, 8, 3, 5e-5, 0.2),
    "Flowers": (1, 5, 2.5, 1e-4, 0.2),
    "Food101": (1, 1, 3, 2e-4, 0.2),
    "Pets": (2, 7, 4, 5e-5, 0.2),
    "SUN397": (2, 3, 6, 2e-4, 0.2),
    "UCF101": (3, 8, 9, 4e-4, 0.2),
}
# DOTA's eta and rho; ADAPT's scale.
_GAUSSIANS = {
    "ImageNet": (0.2, 0.005, 20),
    "ImageNet-A": (0.5, 0.02, 40),
    "ImageNet-V2": (0.1, 0.01, 30),
    "ImageNet-R": (0.3, 0.0025, 100),
    "ImageNet-Sketch": (0.8, 0.03, 20),
    "Aircraft": (0.2, 0.01, 100),
    "Caltech101": (0.3, 0.02, 100),
    "Cars": (0.3, 0.01, 60),
    "DTD": (0.3, 0.02, 60),
    "EuroSAT": (3, 0.05, 100),
    "Flowers": (0.2, 0.02, 60),
    "Food101": (0.1, 0.01, 100),
    "Pets": (0.3, 0.02, 100),
    "SUN397": (0.2, 0.01, 60),
    "UCF101": (0.4, 0.02, 70),
}


def dataset_values(method: type, benchmark: str | None) -> dict[str, float]:
    """Options for `method` on a benchmark. Anywhere else it keeps its defaults, ImageNet's."""
    if benchmark is None or benchmark not in _CACHES:
        return {}
    tda_alpha, beta, alpha, lr, alignment = _CACHES[benchmark]
    eta, rho, scale = _GAUSSIANS[benchmark]
    values: dict[type, dict[str, float]] = {
        Tda: {"alpha": tda_alpha, "beta": beta},
        Dpe: {"alpha": alpha, "beta": beta, "lr": lr, "alignment": alignment},
        Dota: {"eta": eta, "rho": rho},
        Adapt: {"scale": scale},
        AdaptSet: {"scale": scale},
    }
    if epsilon := {"Caltech101": 2e-3, "Food101": 4e-5}.get(benchmark):
        values[Dota]["epsilon"] = epsilon
    if benchmark == "ImageNet-A":
        values[Dpe]["pool_again"] = True
    if benchmark not in NATURAL_SHIFTS:
        values |= {CalibratedTpt: {"dispersion": 50}, Tps: {"lr": 1e-3}, Rlcf: {"steps": 5}}
    return values.get(method, {})
