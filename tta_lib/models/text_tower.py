"""A text tower whose features are kept on disk, by model and prompt."""

import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from tta_lib.methods.guards import own_torch
from tta_lib.support.files import digest
from tta_lib.support.folders import cache_folder

CACHE_VERSION = 2


def weights_digest(tensors: Iterable[Tensor]) -> str:
    """A hash of a model's numbers. Their names change between library versions."""
    floats = (tensor for tensor in tensors if tensor.is_floating_point())
    digests = sorted(hashlib.sha256(t.cpu().numpy().tobytes()).digest() for t in floats)
    return hashlib.sha256(b"".join(digests)).hexdigest()


@dataclass
class TextTower:
    """Prompts -> features (prompts, dim). A call always runs the model, and keeps gradients."""

    tokenize: Callable[[list[str]], Tensor]  # every prompt padded to the same, fixed length
    encode: Callable[[Tensor], Tensor]
    weights: list[Tensor]
    architecture: str  # whatever else decides the features
    cleans: bool = False  # whether prompts lose their capitals and punctuation first

    def __call__(self, prompts: list[str]) -> Tensor:
        return self.encode(self._tokens(prompts))

    def _tokens(self, prompts: list[str]) -> Tensor:
        if not self.cleans:
            return self.tokenize(prompts)
        from open_clip.tokenizer import canonicalize_text

        return self.tokenize(list(map(canonicalize_text, prompts)))

    @cached_property
    def _file_name(self) -> str:
        model = digest(weights_digest(self.weights), self.architecture)
        return f"{model[:24]}-v{CACHE_VERSION}.sqlite"

    @own_torch()
    @torch.no_grad()
    def cached(self, prompts: list[str]) -> Tensor:
        """The same on the CPU, running the model only on prompts that it has never met."""
        tokens = self._tokens(prompts)
        # By tokens and not by text, so that another tokenizer cannot get a stale answer.
        keys = [hashlib.sha256(row.tobytes()).digest() for row in tokens.numpy()]
        found = self._read(keys)
        if missing := [row for row, key in enumerate(keys) if key not in found]:
            features = self.encode(tokens[missing]).float().cpu().numpy()
            new = {keys[row]: each.tobytes() for row, each in zip(missing, features, strict=True)}
            self._write(new)
            found |= new
        content = bytearray().join(found[key] for key in keys)
        return torch.frombuffer(content, dtype=torch.float32).view(len(keys), -1)

    def _path(self) -> Path:
        return cache_folder("text", must_last=True) / self._file_name

    def _read(self, keys: list[bytes]) -> dict[bytes, bytes]:
        query = "SELECT feature, crc FROM features WHERE key = ?"
        # A cache that is damaged, busy or out of reach costs time, and nothing else.
        with suppress(OSError, ValueError, MemoryError):
            try:
                with closing(sqlite3.connect(self._path())) as cache:
                    rows = [(key, *row) for key in keys for row in cache.execute(query, [key])]
            except sqlite3.DatabaseError as error:
                if not isinstance(error, sqlite3.OperationalError):
                    self._path().unlink()
                return {}
            whole = (row for row in rows if isinstance(row[1], bytes))
            return {key: value for key, value, crc in whole if zlib.crc32(key + value) == crc}
        return {}

    def _write(self, features: dict[bytes, bytes]) -> None:
        rows = [(key, value, zlib.crc32(key + value)) for key, value in features.items()]
        with (
            suppress(OSError, ValueError, sqlite3.Error),
            closing(sqlite3.connect(self._path())) as cache,
        ):
            cache.execute("PRAGMA synchronous = OFF")
            cache.execute("CREATE TABLE IF NOT EXISTS features (key PRIMARY KEY, feature, crc)")
            cache.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)
            cache.commit()
