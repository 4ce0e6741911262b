"""Seeded properties that every registered method must have."""

import pytest
import torch
from conftest import LinearPrompts, close, unit

from tta_lib import TTAError, make_method
from tta_lib.methods.base import Sample
from tta_lib.methods.whole_set import WholeSet
from tta_lib.registry import METHODS, method_class

DIM = 24
DEVICES = [
    "cpu",
    *(["cuda"] * torch.cuda.is_available()),
    *(["mps"] * torch.backends.mps.is_available()),
]
# Those that need a bank's images are in test_more_baselines.py.
NAMES = [name for name in METHODS if not method_class(name).needs.image]
every_method = pytest.mark.parametrize("name", NAMES)


class FirstLogit:
    def predict(self, rows):
        return rows[:, 0]


def build(name, classes, seed=0, device="cpu"):
    text = unit(classes, DIM, seed=seed).to(device)
    return make_method(
        name,
        text,
        20,
        base_text_features=unit(9, DIM),
        regressor=FirstLogit(),
        prompt_encoder=LinearPrompts(text),
    )


def run(method, images):
    return torch.stack(list(method.score_each(Sample(views, label=1) for views in images)))


@every_method
@pytest.mark.parametrize(("classes", "views"), [(2, 1), (2, 12), (7, 1), (30, 20)])
@pytest.mark.parametrize("seed", range(2))
def test_probabilities_sum_to_one(name, classes, views, seed):
    method = build(name, classes, seed)
    scores = run(method, unit(6, views, DIM, seed=seed + 10))
    probabilities = torch.stack([method.probabilities(each) for each in scores])
    assert probabilities.shape == (6, classes) and (probabilities >= 0).all()
    close(probabilities.sum(dim=1), torch.ones(6))
    assert torch.equal(probabilities.argmax(dim=1), scores.argmax(dim=1))


@every_method
def test_only_streaming_methods_depend_on_order(name):
    images = unit(150 if name == "stata" else 30, 12, DIM, seed=3)  # more than its batch
    method, other = build(name, 5), build(name, 5)
    if name == "stata":
        method.batch = other.batch = 128
    forward, backward = run(method, images), run(other, images.flip(0)).flip(0)
    rounding = 1e-3 * isinstance(method, WholeSet)
    assert torch.allclose(forward, backward, rtol=0, atol=rounding) != method.streaming


@every_method
def test_reset_restores(name):
    method, images = build(name, 5), unit(20, 12, DIM, seed=4)
    first = run(method, images)
    most = 20 * (method.views_needed or 12)
    assert 20 <= method.views_used <= most
    assert name in ("adaptive", "combined") or method.views_used == most
    method.reset()
    assert method.views_used == 0
    assert torch.equal(run(method, images), first)


@every_method
def test_inputs_are_left_alone(name):
    text, images = unit(5, DIM), unit(10, 12, DIM, seed=5)
    run(
        make_method(
            name,
            text,
            base_text_features=text,
            regressor=FirstLogit(),
            prompt_encoder=LinearPrompts(text),
        ),
        images,
    )
    assert torch.equal(text, unit(5, DIM)) and torch.equal(images, unit(10, 12, DIM, seed=5))


@every_method
def test_identical_views_stay_finite(name):
    assert run(build(name, 5), unit(3, 1, DIM).expand(3, 12, DIM)).isfinite().all()


@every_method
def test_only_an_oracle_takes_a_label(name):
    method, views = build(name, 5), unit(4, DIM)
    assert method.needs.label == (name in ("ceiling", "wrong-label", "dmn-oracle"))
    if not method.needs.label:  # it is offered the label, and its scores do not depend on it
        offered = [build(name, 5).score_each([Sample(views, label=label)]) for label in (0, 1)]
        assert torch.equal(*map(next, offered))
    if method.needs.whole_set:
        return
    with pytest.raises(ValueError if method.needs.label else TypeError, match="label"):
        method.step(views) if method.needs.label else method.step(views, label=0)


@pytest.mark.parametrize(
    "name", ["entropy", "rta", "max-prob", "max-prob-base", "random", "all-views", "ceiling"]
)
def test_selecting_from_one_view_is_zero_shot(name):
    images = unit(5, 1, DIM, seed=6)
    close(run(build(name, 5), images), run(build("zero-shot", 5), images))


@every_method
@pytest.mark.skipif(len(DEVICES) == 1, reason="no GPU")
def test_a_gpu_agrees_with_the_cpu(name):
    images = unit(10, 12, DIM, seed=7)
    scores = run(build(name, 5, device=DEVICES[1]), images.to(DEVICES[1]))
    assert scores.device.type == DEVICES[1]
    close(scores.cpu(), run(build(name, 5), images), 1e-2)


@pytest.mark.parametrize(
    "views", [unit(DIM), unit(3, DIM + 1), unit(2, 3, DIM), torch.empty(0, DIM)]
)
def test_wrongly_shaped_views_are_explained(views):
    with pytest.raises(ValueError, match=r"shaped \(views, 24\)"):
        build("entropy", 5).step(views)


def test_options_arrive_as_text():
    method = make_method("sure", unit(5, DIM), graph="false", prior_count="3e2", neighbours="none")
    assert (method.uses_graph, method.prior_count, method.k) == (False, 300, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treshold": 0.3}, "Did you mean 'threshold'"),
        ({"window": "2.5"}, "sure.window cannot be '2.5'"),
        ({"window": True}, "valid integer"),
        ({"window": 0}, "window cannot be 0"),
        ({"threshold": "nan"}, "sure.threshold"),
        ({"graph": "maybe"}, "valid boolean"),
        ({"edges": "both"}, "'mutual' or 'incoming'"),
        ({"selector": "best"}, "Unknown selector"),
        ({"selector": "random", "views": "centre"}, "needs views=pooled"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(TTAError, match=message):
        make_method("sure", unit(5, DIM), **options)
