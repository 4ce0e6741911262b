"""`tta evaluate`."""

from argparse import Namespace
from pathlib import Path

from tta_lib.bank.feature_files import is_feature_cache
from tta_lib.encode import Bank, load_bank, load_feature_cache, with_prompts
from tta_lib.errors import TTAError, unknown
from tta_lib.evaluate import compare
from tta_lib.files import staged_folder
from tta_lib.plugins import load_plugin
from tta_lib.registry import check_options, method_names
from tta_lib.report.tables import for_reading, write_csv
from tta_lib.values import assignments

__all__: list[str] = []


def method_options(names: list[str], settings: list[str]) -> dict[str, dict[str, str]]:
    """Each method's options, from --set METHOD.OPTION=VALUE."""
    for name in names:
        if name not in method_names():
            raise unknown("method", name, method_names())
    options: dict[str, dict[str, str]] = {name: {} for name in names}
    for key, value in assignments(settings, "METHOD.OPTION=VALUE").items():
        method, _, option = key.partition(".")
        if method not in options or not option:
            raise TTAError(
                f"--set {key}={value} must be METHOD.OPTION=VALUE, for one of the methods "
                f"being run: {', '.join(names)}."
            )
        check_options(method, {option: value})
        options[method][option] = value
    return options


def open_bank(arguments: Namespace) -> Bank:
    text_side = {
        name: getattr(arguments, name) for name in ("classes", "backbone", "text_features")
    }
    if is_feature_cache(Path(arguments.bank).expanduser()):
        prompts = arguments.prompts or "basic"
        return load_feature_cache(
            arguments.bank, prompts=prompts, device=arguments.device, **text_side
        )
    bank = load_bank(arguments.bank)
    if any(text_side.values()):
        raise TTAError(
            "--classes, --backbone and --text-features are for Tip-Adapter caches. "
            f"{arguments.bank} has its own: leave them out."
        )
    return (
        with_prompts(bank, arguments.prompts, arguments.device, True) if arguments.prompts else bank
    )


def run(arguments: Namespace) -> None:
    names = [name.strip() for name in arguments.methods.split(",") if name.strip()]
    names += [name for path in arguments.plugin for name in load_plugin(path)]
    options = method_options(names, arguments.set)
    if arguments.baseline not in ("zero-shot", *names):
        raise TTAError(f"--baseline {arguments.baseline} is not being run. Add it to --methods.")
    with staged_folder(Path(arguments.out).expanduser()) as stage:
        bank = (
            open_bank(arguments).take(views=arguments.views).subset(arguments.limit, arguments.seed)
        )
        comparison = compare(
            bank,
            {name: (name, options[name]) for name in names},
            orders=arguments.orders,
            seed=arguments.seed,
            stream=arguments.stream,
            regressor=arguments.regressor,
            device=arguments.device,
            progress=True,
        )
        results = comparison.results(arguments.baseline).assign(
            seed=arguments.seed,
            options=[" ".join(f"{k}={v}" for k, v in each.items()) for each in options.values()],
        )
        write_csv(results, stage / "results.csv")
        write_csv(comparison.prediction_parts(), stage / "predictions.csv")
    table = for_reading(results).drop(columns=["dataset", "backbone", "images"])
    print(f"{comparison.bank}\n{table.to_string(index=False)}")
    print(f"Brackets are 95% intervals. Wrote results.csv and predictions.csv to {arguments.out}.")
