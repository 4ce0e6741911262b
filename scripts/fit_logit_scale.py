"""The logit scale with the least log loss on a bank's centre views: fit_logit_scale.py BANK"""

import sys

from scipy.optimize import minimize_scalar
from torch.nn.functional import cross_entropy

from tta_lib import load_bank
from tta_lib.evaluate import accuracy_interval

if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    bank = load_bank(sys.argv[1])
    cosines = bank.features[:, 0] @ bank.text_features.T
    best = minimize_scalar(
        lambda s: float(cross_entropy(s * cosines, bank.labels)), bounds=(1, 500)
    )
    accuracy = accuracy_interval(cosines.argmax(dim=1) == bank.labels)
    print(f"{bank}: scale {best.x:.1f}, log loss {best.fun:.3f}, accuracy {accuracy}%")
