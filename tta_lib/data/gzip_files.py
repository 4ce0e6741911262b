"""Reading any part of a gzip file without starting again from its first byte."""

import zlib
from bisect import bisect_right
from pathlib import Path
from typing import Any

_SPACING = 2**22  # between two marks, each of which takes 40 KB
_GZIP = 16 + zlib.MAX_WBITS


class GzipParts:
    """`gzip.open` starts again for each step back, which a shuffled stream would take hours on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # A place in the content, the same place in the file, and the decompressor's state there.
        self._marks: list[tuple[int, int, Any]] = [(0, 0, zlib.decompressobj(_GZIP))]

    def read(self, start: int, size: int) -> bytes:
        at, offset, state = self._marks[bisect_right(self._marks, start, key=lambda m: m[0]) - 1]
        state, content, end = state.copy(), bytearray(), start + size
        with self._path.open("rb") as file:
            file.seek(offset)
            while at < end and (block := state.unused_data or file.read(2**16)):
                state = zlib.decompressobj(_GZIP) if state.eof else state  # several joined files
                more = state.decompress(block)
                content += more[max(0, start - at) : end - at]
                if (at := at + len(more)) > self._marks[-1][0] + _SPACING and not state.eof:
                    self._marks.append((at, file.tell(), state.copy()))
        return bytes(content)
