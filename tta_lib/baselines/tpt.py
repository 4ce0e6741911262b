"""TPT (Shu et al., 2022): one gradient step on the prompt's first words, for each image."""

from collections.abc import Callable

import torch
from torch import Tensor

from tta_lib.baselines.parts import PromptEncoder, adamw_step, marginal_entropy
from tta_lib.methods.base import Needs, cosine_logits
from tta_lib.methods.options import Portion, Weight
from tta_lib.methods.selection import Selector, ViewSelection, by_entropy


class Tpt(ViewSelection):
    needs = Needs(views=True, text_passes=3)
    heavy = True

    def __init__(
        self,
        text_features: Tensor,
        logit_scale: float = 100.0,
        *,
        prompt_encoder: PromptEncoder,
        lr: Weight = 5e-3,
        selector: Selector = by_entropy,
        keep: Portion = 0.1,
    ) -> None:
        super().__init__(text_features, logit_scale, selector=selector, keep=keep)
        self.encode, self.lr = prompt_encoder, lr
        self.context = prompt_encoder.context.detach().clone().requires_grad_()
        # Every image starts from the same context, so one forward pass serves them all.
        with torch.enable_grad():
            self.start = self.encode(self.context).to(self.text_features)
        if not torch.allclose(self.start, self.text_features, atol=2e-3):
            self.note = "starts from its own single prompt, not from these text features"
        self.text_features = self.start.detach()

    def loss(self, logits: Tensor, text: Tensor) -> Tensor:
        """The kept views' logits (kept, classes), and the text features (classes, dim) -> ()."""
        return marginal_entropy(logits)

    def predict(self, views: Tensor, text: Tensor) -> Tensor:
        return cosine_logits(views[0], text, self.logit_scale)

    def tuned(
        self, loss: Callable[[Tensor], Tensor], lr: float, steps: int = 1, decay: float = 0.01
    ) -> Tensor:
        """The text features after AdamW has lowered `loss`, a function of them, from the start."""
        context = self.context.detach().clone().requires_grad_()
        optimiser = torch.optim.AdamW([context], lr, weight_decay=decay)
        with torch.enable_grad():
            (context.grad,) = torch.autograd.grad(loss(self.start), self.context, retain_graph=True)
            optimiser.step()
            for _ in range(steps - 1):
                text = self.encode(context).to(self.start)
                (context.grad,) = torch.autograd.grad(loss(text), context)
                optimiser.step()
        return self.encode(context.detach()).to(self.start).detach()

    def score(self, views: Tensor, boxes: Tensor | None) -> Tensor:
        """Views (views, dim) -> logits (classes,) under the tuned prompt."""
        kept = views[self.select(views, self.logits(views), boxes)]
        with torch.enable_grad():
            loss = self.loss(cosine_logits(kept, self.start, self.logit_scale), self.start)
            (gradient,) = torch.autograd.grad(loss, self.context, retain_graph=True)
        with torch.no_grad():
            return self.predict(
                views, self.encode(adamw_step(self.context, gradient, self.lr)).to(views)
            )
