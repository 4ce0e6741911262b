from argparse import Namespace
from pathlib import Path

from tta_lib.encode import load_bank, with_prompts
from tta_lib.errors import TTAError, unknown
from tta_lib.evaluate import compare
from tta_lib.files import staged_folder
from tta_lib.registry import method_names
from tta_lib.report.tables import for_reading, write_csv
from tta_lib.values import assignments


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
        options[method][option] = value
    return options


def run(arguments: Namespace) -> None:
    names = [name.strip() for name in arguments.methods.split(",") if name.strip()]
    options = method_options(names, arguments.set)
    if arguments.baseline not in ("zero-shot", *names):
        raise TTAError(f"--baseline {arguments.baseline} is not being run. Add it to --methods.")
    bank = (
        load_bank(arguments.bank)
        .take(views=arguments.views)
        .subset(arguments.limit, arguments.seed)
    )
    with staged_folder(Path(arguments.out).expanduser()) as stage:
        if arguments.prompts:
            bank = with_prompts(bank, arguments.prompts, arguments.device, progress=True)
        comparison = compare(
            bank,
            {name: (name, options[name]) for name in names},
            orders=arguments.orders,
            seed=arguments.seed,
            regressor=arguments.regressor,
            device=arguments.device,
            progress=True,
        )
        results = comparison.results(arguments.baseline).assign(
            seed=arguments.seed,
            options=[" ".join(f"{k}={v}" for k, v in each.items()) for each in options.values()],
        )
        write_csv(results, stage / "results.csv")
        write_csv(comparison.predictions(), stage / "predictions.csv")
    table = for_reading(results).drop(columns=["dataset", "backbone", "images"])
    print(f"{bank}\n{table.to_string(index=False)}")
    print(f"Brackets are 95% intervals. Wrote results.csv and predictions.csv to {arguments.out}.")
