"""ML-TTA (Wu et al., 2025): TPT for several labels, which lowers the entropy of bound logits."""

import random
import re
from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from tta_lib.baselines.parts import PromptEncoder, marginal_entropy
from tta_lib.baselines.tpt import Tpt
from tta_lib.methods.base import Needs, require
from tta_lib.methods.options import Portion, Weight
from tta_lib.methods.selection import entropy, keep_lowest
from tta_lib.support.text_files import read_text


def bound(logits: Tensor, counts: Tensor) -> Tensor:
    """Lift each row's `counts` (rows,) largest logits to its maximum, with no gradient."""
    values = logits.detach()
    ranks = values.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
    return logits + (values.amax(dim=1, keepdim=True) - values) * (ranks < counts[:, None])


def classes_named(caption: str, names: Sequence[str]) -> int:
    """Whole words, or their plurals. The longest name goes first, so a hot dog is not a dog."""
    count = 0
    for name in sorted(names, key=len, reverse=True):
        caption, found = re.subn(rf"(?i)(?<!\w){re.escape(name)}(e?s)?(?!\w)", "|", caption)
        count += found > 0
    return count


def substitute_captions(names: Sequence[str]) -> list[str]:
    """Up to 16 seeded sentences for each class, which name it and at most two others."""
    draw = random.Random(0).random
    groups = (
        dict.fromkeys([name, *(names[int(draw() * len(names))] for _ in range(index % 3))])
        for name in names
        for index in range(16)
    )
    return list(dict.fromkeys(f"a photo of a {' and a '.join(group)}." for group in groups))


class MlTta(Tpt):
    needs = Needs(views=True, text_passes=6, extra=("captions", ""))

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        prompt_encoder: PromptEncoder,
        captions: str | None = None,  # a text file with one on each line
        lr: Weight = 1e-2,
        caption_lr: Weight = 1e-3,
        keep: Portion = 0.1,
    ) -> None:
        names = [name.replace("_", " ") for name in prompt_encoder.class_names]
        texts = substitute_captions(names)
        if captions:
            lines = read_text(Path(captions).expanduser(), 100).split("\n")
            texts = [" ".join(line.split()) for line in lines]
        counts = {text: count for text in texts if (count := classes_named(text, names))}
        require(bool(counts), f"no line of {captions} names any of the classes")
        super().__init__(
            text_features, logit_scale, prompt_encoder=prompt_encoder, lr=lr, keep=keep
        )
        self.captions = prompt_encoder.sentence_features(list(counts)).to(self.text_features)
        self.counts, self.caption_lr = self.captions.new_tensor(list(counts.values())), caption_lr
        kind = "captions" if captions else "substitute captions, made from the class names"
        self.note = f"{len(counts):,} {kind}. {self.note}".strip()

    def _text_for(self, features: Tensor, counts: Tensor, lr: float) -> Tensor:
        kept = keep_lowest(entropy(bound(self.logits(features), counts)), self.keep)

        def loss(text: Tensor) -> Tensor:
            return marginal_entropy(bound(self.logit_scale * features[kept] @ text.T, counts[kept]))

        return self.tuned(loss, lr)

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> logits (classes,): the mean under the two tuned prompts."""
        nearest = (views @ self.captions.T).topk(min(16, len(self.captions))).indices
        retrieved = nearest.unique()
        from_views = self._text_for(views, self.counts[nearest[:, 0]], self.lr)
        from_captions = self._text_for(
            self.captions[retrieved], self.counts[retrieved], self.caption_lr
        )
        return self.predict(views, (from_views + from_captions) / 2)
