"""A backbone's text tower, bound to one task's classes, with its first words open to change."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import get_ident

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tta_lib.data.prompts import BASIC_TEMPLATE, fill_template
from tta_lib.methods.guards import own_torch
from tta_lib.models.backbone import Backbone
from tta_lib.models.descriptions import read_descriptions, sentences_of
from tta_lib.models.prompt_sets import Prompts
from tta_lib.support.errors import TTAError
from tta_lib.support.runtime import progress_bar

_PHRASE = "a photo of a"


class PromptEncoder:
    """`make_method`'s `prompt_encoder`. `backbone` may be a function that loads it on demand."""

    def __init__(
        self,
        backbone: Backbone | Callable[[], Backbone],
        class_names: Sequence[str],
        prompts: Prompts | None = None,
    ) -> None:
        self._get_backbone = backbone if callable(backbone) else lambda: backbone
        self.class_names = class_names
        self._prompts = prompts or Prompts("basic", [BASIC_TEMPLATE])
        self.has_descriptions = self._prompts.descriptions is not None

    @cached_property
    def _backbone(self) -> Backbone:
        return self._get_backbone()

    @contextmanager
    def _editing_tokens(self, edit: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
        """Every text tower starts with a table of token embeddings, so one hook serves them all."""
        thread = get_ident()  # another may be using the same backbone
        hook = self._backbone.token_embedding.register_forward_hook(
            lambda _, __, out: edit(out) if get_ident() == thread else None
        )
        try:
            yield
        finally:
            hook.remove()

    def _embeddings_through(self, words: str) -> Tensor:
        """The token embeddings (tokens, width) of a prompt, up to the end of its first `words`.

        Tokenizers differ in their start token and in how they split a word, so we look for where
        the prompt that ends there parts from one that goes on.
        """
        seen: list[Tensor] = []
        with self._editing_tokens(seen.append), torch.no_grad():
            self._backbone.text_tower([words, f"{words} cat".strip()])
        ended, longer = seen[0]
        return longer[: int((ended == longer).all(dim=1).cumprod(dim=0).sum())]

    @cached_property
    def _start(self) -> int:
        """The place of the first word: 1 after a start token, and 0 without one."""
        return len(self._embeddings_through(""))

    @cached_property
    def _phrase(self) -> Tensor:
        return self._embeddings_through(_PHRASE)[self._start :]

    @cached_property
    def _one_token_word(self) -> str:
        for word in ("a", "of", "the", "photo", "x"):
            if len(self._embeddings_through(word)) == self._start + 1:
                return word
        raise TTAError(
            f"The tokenizer of {self._backbone.name} splits even short words, so it has no place "
            f'for a learned context. Tune the tokens of "{_PHRASE}" instead.'
        )

    @cached_property
    def context(self) -> Tensor:
        """A learned context if there is one, or else the embeddings of "a photo of a"."""
        words, learned = self._phrase, self._prompts.context
        if not len(words):
            raise TTAError(
                f'The tokenizer of {self._backbone.name} does not put "{_PHRASE}" at the start of '
                "a prompt, as prompt tuning needs. Use a CLIP, SigLIP or pocket backbone."
            )
        if learned is not None and learned.shape[1] != words.shape[1]:
            raise TTAError(
                f"{self._prompts.name} has tokens of width {learned.shape[1]}, and "
                f"{self._backbone.name} of width {words.shape[1]}. "
                "Use the backbone that it was trained for."
            )
        if (theirs := self._prompts.start_token) is not None:
            ours = self._embeddings_through("")[:1].cpu()
            if (
                ours.shape[1:] != theirs.shape
                or not (torch.cosine_similarity(ours, theirs) > 0.99).any()
            ):
                raise TTAError(
                    f"{self._prompts.name} was trained for another backbone than "
                    f"{self._backbone.name}: its start token has another embedding."
                )
        return words.clone() if learned is None else learned.to(words)

    def __call__(self, context: Tensor) -> Tensor:
        """Context (tokens, width) -> unit text features (classes, dim), with gradients."""

        start, count = self._start, len(context)

        def insert(tokens: Tensor) -> Tensor:
            middle = context.to(tokens).expand(len(tokens), -1, -1)
            return torch.cat([tokens[:, :start], middle, tokens[:, start + count :]], dim=1)

        filler = _PHRASE if count == len(self._phrase) else " ".join([self._one_token_word] * count)
        prompts = [fill_template(filler + " {}.", name) for name in self.class_names]
        with self._editing_tokens(insert):
            parts = [
                self._backbone.text_tower(prompts[i : i + 256]) for i in range(0, len(prompts), 256)
            ]
        return normalize(torch.cat(parts).float())

    def _sentences(self) -> list[list[str]] | None:
        own = self._prompts.descriptions
        return None if own is None else sentences_of(self.class_names, own, self._prompts.name)

    @own_torch()
    def text_features(self, progress: bool = False) -> Tensor:
        """(classes, dim) for the prompts as they stand, on the CPU."""
        if sentences := self._sentences():
            means = []
            with progress_bar("prompts", len(sentences), progress, unit="class") as bar:
                for each in sentences:
                    means.append(self._backbone.encode_prompts(each).mean(dim=0))
                    bar.update()
            return normalize(torch.stack(means))
        if self._prompts.context is None:
            return self._backbone.encode_classes(
                self.class_names, self._prompts.templates, progress
            )
        with torch.no_grad():
            return self._backbone.checked(self(self.context).cpu())

    def class_texts(self, descriptions: str | None) -> Tensor | None:
        """(classes, texts, dim), cut to the fewest texts that any class has: the basic prompt and
        each of AWT's `descriptions` after it, or else the prompts' own sentences or templates."""
        names, templates = self.class_names, self._prompts.templates
        if descriptions:
            path = Path(descriptions).expanduser()
            added = sentences_of(names, read_descriptions(path), path)
            starts = (fill_template(BASIC_TEMPLATE, name) for name in names)
            texts = [
                [a, *(f"{a} {s}" for s in each)] for a, each in zip(starts, added, strict=True)
            ]
        elif len(templates) > 1:
            texts = [[fill_template(template, name) for template in templates] for name in names]
        elif not (texts := self._sentences() or []):
            return None
        fewest = min(map(len, texts))
        features = [self._backbone.encode_prompts(each[:fewest]) for each in texts]
        return torch.stack(features).to(self._backbone.device)

    def sentence_features(self, sentences: list[str]) -> Tensor:
        parts = (sentences[start : start + 128] for start in range(0, len(sentences), 128))
        return torch.cat([self._backbone.encode_prompts(part) for part in parts])
