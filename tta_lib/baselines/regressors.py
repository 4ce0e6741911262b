"""The other regressors of RTA's Table 13. The paper gives no settings for them.

The boosted trees get LightGBM's; SVR and the MLP get standardised inputs and targets.
"""

from importlib.util import find_spec
from typing import Any

from torch import Tensor

from tta_lib.methods.rta import ROUNDS, Predictor, fit_trees
from tta_lib.support.errors import TTAError, unknown

REGRESSORS = ("LightGBM", "SVR", "XGBoost", "CatBoost", "MLP")


def not_installed(kind: str) -> str | None:
    if kind in ("XGBoost", "CatBoost") and find_spec(kind.lower()) is None:
        return f"{kind} is optional and not installed: pip install {kind.lower()}"
    return None


def _model(kind: str, seed: int) -> Any:
    if problem := not_installed(kind):
        raise TTAError(problem)
    if kind == "XGBoost":
        from xgboost import XGBRegressor

        trees = {"n_estimators": ROUNDS, "max_depth": 5, "max_leaves": 16, "min_child_weight": 20}
        return XGBRegressor(**trees, learning_rate=0.01, n_jobs=1, random_state=seed)
    if kind == "CatBoost":
        from catboost import CatBoostRegressor

        quiet = {"verbose": False, "allow_writing_files": False}
        return CatBoostRegressor(
            iterations=ROUNDS, depth=5, learning_rate=0.01, random_seed=seed, **quiet
        )

    from sklearn.compose import TransformedTargetRegressor
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVR

    # Unscaled, the targets would span little more than SVR's tube of 0.1 either side.
    model = (
        SVR()
        if kind == "SVR"
        else MLPRegressor(hidden_layer_sizes=(128,), early_stopping=True, random_state=seed)
    )
    return TransformedTargetRegressor(
        make_pipeline(StandardScaler(), model), transformer=StandardScaler()
    )


def fit_regressor(
    kind: str, logits: Tensor, losses: Tensor, seed: int = 0, trees: int = ROUNDS
) -> Predictor:
    """Fit base-class logits (rows, 1000) to losses (rows,). Pass the result as `regressor`."""
    if kind not in REGRESSORS:
        raise unknown("regressor", kind, REGRESSORS)
    if kind == "LightGBM":  # fewer trees each take a larger step
        return _OneThread(fit_trees(logits, losses, num_iterations=trees, learning_rate=1 / trees))
    return _model(kind, seed).fit(logits.cpu().numpy(), losses.cpu().numpy())


class _OneThread:
    def __init__(self, trees: Any) -> None:
        self.trees = trees

    def predict(self, rows: Any) -> Any:
        return self.trees.predict(rows, num_threads=1)
