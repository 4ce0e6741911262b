"""Our methods beside their strongest peers, for make_record.py. It writes outputs/peers."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import normalize, pad

from tta_lib import Bank, Classifier, TTAError, compare, load_dataset
from tta_lib.bank.rows import Rows
from tta_lib.evaluate import Comparison, Study
from tta_lib.evaluate.metrics import mean_over_datasets, over_runs
from tta_lib.evaluate.results import GAIN
from tta_lib.report import across_datasets, charts, style
from tta_lib.report.tables import write_csv

ONLINE = ["zero-shot", "tda", "dpe", "dmn", "dota", "adapt", "sure-plus"]
LOOKING_AHEAD = ["dmn-oracle", "stata", "transclip", "adapt-set", "collection"]
ON_STREAMS: dict[str, Any] = {n: n for n in ("zero-shot", "sure", "tda", "dota", "sure-plus")}
ON_STREAMS |= {"stata, 128 at a time": ("stata", {"batch": 128}), "collection": "collection"}
PARTS = ["zero-shot", "adaptive", "sure-plus", "combined"]
STREAM_IMAGES, DRAWS, VIEWS = 800, 8, 64


def run(banks: list[Bank], methods: Any, store: Path, **how: Any) -> Any:
    """`compare`, also for banks of which the store has only the answers."""
    is_here = all(bank.has_features for bank in banks)
    found = compare(banks, methods, store=store, compute=is_here, progress=True, **how)
    found = found if isinstance(found, Comparison) else found[0]
    if lacking := set(methods) - set(found.names):
        raise TTAError(
            f"The committed answers of {sorted(lacking)} on {found.bank.name} are from other "
            "code. banks/README.md says how to make them again."
        )
    return found


def _with_lead(found: Comparison) -> pd.DataFrame:
    ours = (found.gain("sure-plus" if n in ONLINE else "collection", n) for n in found.names)
    lead = pd.DataFrame(ours, columns=["our_lead", "our_lead_low", "our_lead_high"])
    sure = [100 * found.confidence(name).mean() for name in found.names]
    return found.results().join(lead).assign(confidence=sure)


def peers(banks: list[Bank], store: Path, out: Path) -> None:
    study = Study(run([bank], ONLINE + LOOKING_AHEAD, store) for bank in banks)
    results = pd.concat(map(_with_lead, study), ignore_index=True)
    results["image_group"] = study.results()["image_group"]
    write_csv(results, out / "results.csv")
    across_datasets.write_all(results, study.means(), out)
    groups = {
        "all": study,
        "without EuroSAT": [each for each in study if each.bank.benchmark != "EuroSAT"],
        "ViT-B/16": [each for each in study if each.bank.backbone == "ViT-B/16"],
        "other backbones": [each for each in study if each.bank.backbone != "ViT-B/16"],
    }
    baselines = ["zero-shot", "dota", "adapt-set"]
    means = (Study(g).means(b).assign(sets=name) for name, g in groups.items() for b in baselines)
    write_csv(pd.concat(means), out / "means.csv")


def _after_another_domain(bank: Bank, other: Bank, store: Path) -> Comparison:
    """Images of `other`, then as many of `bank`, with both lists of classes as one."""
    text = torch.cat([bank.text_features, other.text_features])
    names = [*bank.class_names, *(f"{other.name}: {name}" for name in other.class_names)]
    other = replace(other, labels=other.labels + len(bank.class_names), benchmark=bank.benchmark)
    both = [replace(b.subset(400), text_features=text, class_names=names) for b in (other, bank)]
    return run(both, ON_STREAMS, store, continual=True).by_bank()[1]


def _cases(bank: Bank, other: Bank, store: Path) -> Iterator[tuple[str, list[Comparison]]]:
    for kind in ("shuffled", "bursts", "dirichlet", "sorted", "imbalanced"):
        yield kind, [run([bank.subset(STREAM_IMAGES)], ON_STREAMS, store, stream=kind)]
    yield "few-classes", [run([bank], ON_STREAMS, store, stream="few-classes", orders=DRAWS)]
    yield "70% strays", [run([bank.subset(240)], ON_STREAMS, store, strays=other.subset(560))]
    yield "new domain", [_after_another_domain(bank, other, store)]
    short = (bank.subset(20, seed) for seed in range(DRAWS))
    yield "20 images", [run([each], ON_STREAMS, store, orders=1) for each in short]


def streams(banks: list[Bank], store: Path, out: Path) -> None:
    """Each bank lends its images to the one before it, as strays and as another domain."""
    rows, gains = [], dict[tuple[str, str], list[Any]]()
    for bank, other in zip(banks, banks[1:] + banks[:1], strict=True):
        for kind, runs in _cases(bank, other, store):
            for row in runs[0].results().to_dict("records")[1:]:
                each = [found.gain(row["method"]) for found in runs]
                gain = each[0]
                if len(runs) > 1:  # several short streams count as the runs of one
                    pooled = mean_over_datasets(each, range(len(each)))
                    gain = over_runs(pooled, [one.value for one in each], (-100, 100))
                    row = {
                        n: row[n] for n in ("method", "dataset", "backbone", "baseline", "code")
                    } | {
                        "images": 20 * len(runs),
                        "transductive": row["transductive"],
                        "bank": " ".join(found.bank.content for found in runs),
                    }
                rows.append(row | dict(zip(GAIN, gain, strict=True)) | {"stream": kind})
                gains.setdefault((kind, row["method"]), []).append(gain)
    write_csv(table := pd.DataFrame(rows), out / "streams.csv")
    means = table.drop_duplicates(["stream", "method"])[
        ["stream", "method", "baseline", "transductive"]
    ]
    means[list(GAIN)] = [mean_over_datasets(each, range(len(each))) for each in gains.values()]
    write_csv(means, out / "stream_means.csv")
    names = ", ".join(bank.name for bank in banks)
    caption = f"Means with 95% intervals, over {names} on {banks[0].backbone}. A stream has up to "
    caption += f"{STREAM_IMAGES:,} images, and three orders or {DRAWS} draws."
    style.save(charts.gains_by_stream(means), caption, out / "streams")


def views_read(folder: Path, backbone: str) -> Bank:
    """A bank of the views that `adaptive` reads, as in `tta predict`. The others are zeros."""
    dataset = load_dataset(folder)
    classifier = Classifier(dataset.class_names, backbone, "adaptive", VIEWS, engine="bfloat16")
    seen = []
    samples = classifier.samples(
        [dataset.file(path) for path in dataset.paths],
        lambda sample: seen.append((torch.tensor(np.array(sample.views.encoded)), sample.boxes)),
    )
    list(classifier.label_samples(samples))
    features = torch.stack([pad(normalize(v), (0, 0, 0, VIEWS - len(v))) for v, _ in seen])
    boxes = torch.stack([torch.as_tensor(each) for _, each in seen])
    return Bank(
        dataset.name,
        classifier.backbone.name,
        Rows(features.__getitem__, features.shape),
        torch.tensor(dataset.labels),
        classifier.method.text_features.cpu(),
        dataset.class_names,
        classifier.backbone.logit_scale,
        "basic",
        dataset.paths,
        box_rows=Rows(boxes.__getitem__, boxes.shape),
    )


def combined(domains: list[Bank], store: Path, out: Path) -> None:
    """`combined` beside its two parts: on each domain, and on all in turn with no reset."""
    domains = sorted(domains, key=lambda bank: bank.name)
    apart = [run([bank], PARTS, store, orders=5) for bank in domains]
    study = Study([*apart, run(domains, PARTS, store, orders=5, continual=True)])
    tables = [query(name) for name in PARTS[:3] for query in (study.results, study.means)]
    write_csv(pd.concat(tables), out / "combined.csv")
