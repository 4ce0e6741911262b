"""Blocks of images give what each method's own `step` gives."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import close, unit

from tta_lib import compare, load_bank
from tta_lib.bank.rows import Rows
from tta_lib.baselines.zero import Zero
from tta_lib.evaluate import blocks, method_for
from tta_lib.evaluate.runner import samples_of
from tta_lib.methods.base import Sample
from tta_lib.methods.selection import ViewSelection

NAMES = "zero-shot entropy max-prob random all-views ceiling zero rta-plus rta".split()  # noqa: SIM905
CHOICES = [(name, {}) for name in NAMES] + [
    ("entropy", {"fuse": "votes", "keep": 0.5}),
    ("max-prob", {"fuse": "probabilities"}),
    ("zero", {"keep": 0.1, "selector": "random"}),
    ("zero", {"keep": 1}),
]


@pytest.fixture(scope="module")
def bank():
    return load_bank("sample:clip-flickr-small-object").subset(20)


@pytest.mark.parametrize("views", [1, 2, 20, 64])
@pytest.mark.parametrize(("name", "options"), CHOICES)
def test_a_block_gives_the_scores_of_step(bank, name, options, views):
    bank = bank.take(views=views)
    method = method_for(bank, name, **options)
    assert blocks.can_share(method, method_for(bank, "zero-shot"))
    samples = list(samples_of(bank, range(3, 20), [method]))
    together = blocks.FORMS[type(method)](method, blocks.Block(method, samples))
    close(together, torch.stack(list(method.score_each(samples))))


def test_zero_breaks_ties_alike():
    views = unit(200, 7, 4)
    method = Zero(unit(5, 4, seed=1), 10)
    together = blocks.FORMS[Zero](method, blocks.Block(method, list(map(Sample, views))))
    close(together, torch.stack([method.step(each) for each in views]), 0)
    assert 50 < (together.sum(dim=1) == 3).sum() < 200  # two voters, and one more after a tie


def test_a_comparison_is_the_same_either_way_and_reads_each_image_once(bank):
    reads = []
    features = Rows(lambda i: reads.append(i) or bank.features[i], (20, 64, 512))
    together = compare(replace(bank, feature_rows=features), NAMES)
    assert reads == list(range(20))
    for name, alone in compare(bank, NAMES, in_blocks=False).outcomes.items():
        found = together.outcomes[name]
        assert np.array_equal(found.predicted, alone.predicted)
        assert (found.views_used, found.oracle) == (alone.views_used, alone.oracle)
        close(found.confidence, alone.confidence)


def test_a_subclass_a_selector_and_other_prompts_keep_their_own_step(bank):
    class Last(ViewSelection):
        def score(self, views, boxes):
            return self.logits(views[-1])

    def last(views, logits, boxes):
        return -torch.arange(len(boxes))

    methods = {
        "subclass": Last(bank.text_features),
        "selector": ViewSelection(bank.text_features, selector=last, keep=0.01),
        "reworded": ViewSelection(text := bank.text_features + 0.1 * unit(1000, 512), keep=1),
        "entropy": "entropy",
    }
    found = {name: each.predicted[0] for name, each in compare(bank, methods).outcomes.items()}
    expected = (bank.features[:, -1] @ bank.text_features.T).argmax(dim=1).tolist()
    assert found["subclass"].tolist() == found["selector"].tolist() == expected
    means = bank.features[:].mean(dim=1)
    own, usual = (means @ t.T for t in (torch.nn.functional.normalize(text), bank.text_features))
    assert found["reworded"].tolist() == own.argmax(dim=1).tolist()
    confidence = compare(bank, methods).outcomes["reworded"].confidence[0]
    close(confidence, (100 * own).softmax(dim=1).amax(dim=1))
    assert not torch.allclose(own, usual, atol=1e-3)
