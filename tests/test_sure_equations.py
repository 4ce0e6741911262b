"""SURE's equations against hand-worked values, and Algorithm 1 against plain loops."""

import math
import statistics

import pytest
import torch
from conftest import close, unit

from tta_lib import load_bank, make_method
from tta_lib.methods import sure, sure_graph
from tta_lib.methods.sure_fast import IncrementalSure

PROTOTYPES = torch.tensor([[1, 0, 0], [0.8, 0.6, 0], [0.6, 0.8, 0], [0, 0.6, 0.8]])
S = torch.tensor([[0, 0.8, 0.6, 0], [0.8, 0, 0.96, 0.36], [0.6, 0.96, 0, 0.48], [0, 0.36, 0.48, 0]])
W = torch.tensor(
    [[0, 0.48, 0.6, 0], [0.48, 0, 0.576, 0.216], [0.6, 0.576, 0, 0.48], [0, 0.216, 0.48, 0]]
)
T = torch.tensor([[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 0], [0, 1, 1, 0]]).bool()
A = torch.tensor(
    [
        [0, 4 / 9, 5 / 9, 0],
        [5 / 11, 0, 6 / 11, 0],
        [25 / 49, 24 / 49, 0, 0],
        [0, 9 / 29, 20 / 29, 0],
    ]
)
P = torch.tensor([0.5, 0.1, 0.3, 0.1])


def test_eq_1_probabilities():
    method = make_method("sure", 3 * torch.eye(2), 10, graph=False)
    close(method.step(torch.tensor([[4.0, 3.0]])), [0.88080, 0.11920])


def test_eqs_2_and_12_prototype_update():
    close(
        sure.update_prototype(torch.tensor([1.0, 0]), 3, torch.tensor([0, 1.0])), [0.94868, 0.31623]
    )


def test_eq_3_similarity():
    close(sure_graph.similarity(PROTOTYPES), S)
    close(sure_graph.similarity(torch.tensor([[1.0, 0], [-1, 0]])), torch.zeros(2, 2))


def test_eq_4_reliability():
    close(
        sure_graph.reliability(torch.tensor([1, 0.75, 0.5]), torch.tensor([0, 0.1, 0.6])),
        [1, 0.6, 0],
    )


def test_eqs_5_and_6_weights():
    close(sure_graph.weights(S, torch.tensor([1, 0.6, 1, 1])), W)
    close(sure_graph.weights(S, torch.tensor([0.5, 0.6, 1, 1]))[0, 1], 0.24)


def test_eq_7_adjacency():
    assert torch.equal(sure_graph.top_neighbours(W, 2), T)
    close(sure_graph.adjacency(W, T), A)


def test_eq_7_ties_and_empty_rows():
    neighbours = sure_graph.top_neighbours(torch.zeros(3, 3), 1)
    assert neighbours.int().argmax(dim=1).tolist() == [1, 0, 0]
    close(sure_graph.adjacency(torch.zeros(3, 3), neighbours), torch.zeros(3, 3))


@pytest.mark.parametrize(("classes", "k"), [(2, 1), (5, 4), (47, 12), (100, 14), (1000, 21)])
def test_neighbour_count(classes, k):
    assert sure_graph.neighbour_count(classes) == k


def test_eq_8_averages_the_graphs_seen_so_far():
    close(sure_graph.smooth([A, torch.zeros(4, 4)])[0], [0, 2 / 9, 5 / 18, 0])


def test_eq_9_in_both_readings():
    close(sure_graph.propagate(P, A, T), [0.20577, 0.39515, 0.30183, 0])
    close(sure_graph.propagate(P, A, None), [0.20577, 0.32155, 0.22410, 0])


@pytest.mark.parametrize("edges", ["mutual", "incoming"])
def test_eq_9_without_its_denominator(edges):
    smoothed = torch.tensor([[0, 0.75, 0.25], [1, 0, 0], [0.5, 0.5, 0]])
    senders = smoothed > 0 if edges == "mutual" else None
    heard = sure_graph.propagate(torch.tensor([0.6, 0.3, 0.1]), smoothed, senders, False)
    # Class 1 has no edge to class 2, so it hears that one only if every edge counts.
    close(heard, [0.35, 0.45 if edges == "mutual" else 0.5, 0.15])

    options = {"threshold": 0, "neighbours": 3, "prior_count": 5, "edges": edges}
    dense, fast, printed = (
        form(unit(9, 4).abs(), 5, denominator=denominator, **options)
        for form, denominator in [(sure.Sure, False), (IncrementalSure, False), (sure.Sure, True)]
    )
    for image in unit(12, 1, 4, seed=1):
        close(fast.step(image), expected := dense.step(image), 1e-5)
        assert (printed.step(image) - expected).abs().max() > 1e-3


def test_eq_10_posterior():
    close(sure_graph.combine(P, torch.tensor([0.2, 0.5, 0.3, 0])), [0.35, 0.3, 0.3, 0.05])


def test_eq_11_the_label_comes_from_the_posterior():
    # With k = 1, only fox and dog hear each other. Each gets 0.3 + 0.25, and overtakes cat.
    prototypes = torch.cat([PROTOTYPES, torch.zeros(4, 1)], dim=1).double()
    prototypes[2] = torch.tensor([0.6, 0.79, 0, math.sqrt(1 - 0.36 - 0.6241)])
    image = torch.linalg.solve(prototypes, torch.tensor([0.4, 0.3, 0.25, 0.05]).double().log())
    method = make_method("sure", prototypes, float(image.norm()), neighbours=1)
    close(method.step(image[None]), torch.tensor([0.4, 0.55, 0.55, 0.05]) / 1.55)
    assert method.trace.raw.argmax() == 0 and method.trace.label in (1, 2)


def test_eq_13_population_statistics():
    close(torch.stack(sure.confidence_statistics(torch.tensor([0.65, 0.85]))), [0.75, 0.1])


def test_the_threshold_must_be_exceeded():
    image = torch.tensor([[1.0, 1.0]])
    for threshold, counts in [(0.5, [7, 7]), (0.49, [8, 7])]:
        method = make_method("proto-only", torch.eye(2), threshold=threshold, prior_count=7)
        method.step(image)
        assert method.counts == counts


def test_half_precision_inputs_still_move_a_prototype():
    method = make_method("proto-only", torch.tensor([[0.6, 0.8], [1, 0]]).half())
    before = method.prototypes[0, 0].item()
    method.step(torch.tensor([[0.0, 1.0]]).half())
    assert before - method.prototypes[0, 0].item() == pytest.approx(0.48 / 30000, rel=0.05)


def algorithm_1(text, stream, k, graph=True, reliability=True, propagate=True, edges="mutual"):
    """The paper in lists and loops, at scale 8, threshold 0.25, window 3 and prior count 4."""
    classes = range(len(text))
    counts, buffers, history = [4] * len(text), [[] for _ in text], []

    def dot(a, b):
        return sum(x * y for x, y in zip(a, b, strict=True))

    for f in stream:
        exps = [math.exp(8 * dot(f, t)) for t in text]
        p = [e / sum(exps) for e in exps]
        r = [
            statistics.mean(q) * (1 - statistics.pstdev(q) / 0.5) if q and reliability else 1
            for q in buffers
        ]
        w = [[max(0, dot(text[j], text[i])) * r[j] * r[i] for i in classes] for j in classes]
        top = [sorted((i for i in classes if i != j), key=lambda i: -w[j][i])[:k] for j in classes]
        totals = [sum(w[j][i] for i in top[j]) or 1 for j in classes]
        history = [
            *history[-2:],
            [[w[j][i] / totals[j] * (i in top[j]) for i in classes] for j in classes],
        ]
        total = list(p)
        for i in classes if graph else []:
            into = {
                j: statistics.mean(a[j][i] for a in history)
                for j in (top[i] if edges == "mutual" else classes)
            }
            total[i] += sum(a * p[j] for j, a in into.items()) / (sum(into.values()) or 1)
        posterior = [value / sum(total) for value in total]
        y = posterior.index(max(posterior))
        if posterior[y] > 0.25:
            moved = [counts[y] * t + x for t, x in zip(text[y], f, strict=True)]
            text[y] = [x / math.sqrt(dot(moved, moved)) for x in moved]
            counts[y] += 1
            buffers[y] = [*buffers[y][-2:], posterior[y]]
        yield posterior if propagate else p


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"edges": "incoming"},
        {"graph": False},
        {"propagate": False},
        {"propagate": False, "reliability": False},
    ],
    ids=str,
)
@pytest.mark.parametrize("form", [sure.Sure, IncrementalSure])
def test_algorithm_1(form, switches):
    text, stream = (
        torch.nn.functional.normalize(unit(n, 5, seed=n).double() + 0.2) for n in (7, 80)
    )
    method = form(text, 8, threshold=0.25, window=3, prior_count=4, neighbours=3, **switches)
    expected = list(algorithm_1(text.tolist(), stream.tolist(), 3, **switches))
    close(torch.stack([method.step(image[None]) for image in stream]), expected, 1e-6)
    assert sum(method.counts) > 7 * 4 + 20


@pytest.mark.parametrize(
    "options",
    [{}, {"edges": "incoming"}, {"sigma_max": 0.05}, {"window": 1, "neighbours": 99}],
    ids=str,
)
def test_the_fast_form_equals_the_dense_one_on_real_features(options):
    bank = load_bank("sample:clip-stream").subset(300)
    dense, fast = (
        form(bank.text_features, 40, threshold=0, **options)
        for form in (sure.Sure, IncrementalSure)
    )
    expected, actual = (
        torch.stack([m.step(views) for views in bank.features]) for m in (dense, fast)
    )
    close(actual, expected, 1e-5)
    assert torch.equal(actual.argmax(dim=1), expected.argmax(dim=1))


def test_the_fast_form_breaks_ties_like_the_dense_one():
    text = torch.cat([torch.eye(4), torch.eye(4), torch.full((1, 4), 0.5)])
    dense, fast = (
        form(text, 5, threshold=0, neighbours=3) for form in (sure.Sure, IncrementalSure)
    )
    for image in unit(40, 1, 4):
        close(fast.step(image), dense.step(image), 1e-5)


def test_pooling_without_updates_is_entropy_selection():
    text, views = unit(5, 8), unit(30, 8, seed=1)
    pooled = make_method("sure", text, 10, views="pooled", update=False, graph=False)
    close(pooled.step(views), make_method("entropy", text, 10).step(views).softmax(dim=0))


def test_a_pooled_update_uses_the_mean_feature_without_renormalising():
    method = make_method("proto-only", torch.eye(2), 10, views="pooled", keep=1.0, prior_count=1)
    method.step(torch.tensor([[1.0, 0], [0.6, 0.8]]))
    close(method.prototypes[0], torch.tensor([1.8, 0.4]) / math.hypot(1.8, 0.4))


def test_float16_rounds_most_of_an_update_away_and_the_text_can_stay_frozen():
    bank = load_bank("sample:clip-stream").subset(200)
    exact, rounded, frozen = (
        make_method("proto-only", bank.text_features, **options)
        for options in ({}, {"precision": "float16"}, {"against": "text", "prior_count": 1})
    )
    for views in bank.features:
        exact.step(views), rounded.step(views)
        close(frozen.step(views), (100 * views[0] @ bank.text_features.T).softmax(dim=0))
    label = int(torch.tensor(rounded.counts).argmax())
    start, ours, theirs = (
        each[label] for each in (bank.text_features, rounded.prototypes, exact.prototypes)
    )
    assert ours.equal(ours.half().float()) and not theirs.equal(theirs.half().float())
    assert (ours == start.half()).float().mean() > 0.7
    assert not frozen.prototypes.allclose(bank.text_features, atol=0.01)
