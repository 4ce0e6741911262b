"""Images in webdataset shards, as CLIP_benchmark keeps them: KEY.jpg beside KEY.cls, in tars."""

import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

from tta_lib.data.class_files import read_class_file
from tta_lib.data.images import IMAGE_SUFFIXES
from tta_lib.data.lines import tidy_name
from tta_lib.support.errors import TTAError, first_line
from tta_lib.support.text_files import read_text


class ShardImages:
    def __init__(self, root: Path, files: list[Path]) -> None:
        self.files = files
        self.paths: list[str] = []
        self.labels: list[Any] = []
        self._places: dict[str, tuple[Path, int, int]] = {}
        folder = files[0].absolute().parent
        listings = (each / "classnames.txt" for each in (folder, folder.parent))
        listing = next(filter(Path.is_file, listings), None)
        self.names = read_class_file(listing).names if listing else None
        for path in files:
            try:
                self._index(path, path.relative_to(root).as_posix())
            except tarfile.TarError as error:
                raise TTAError(
                    f"{path} is not a whole, uncompressed tar file ({first_line(error)}). "
                    "Download it again."
                ) from None

    def _index(self, path: Path, prefix: str) -> None:
        keys, labels = [], {}
        with tarfile.open(path, "r:") as shard:
            for member in filter(tarfile.TarInfo.isfile, shard):
                name = PurePosixPath(member.name)
                if name.name.startswith("."):
                    continue
                if name.suffix.lower() in IMAGE_SUFFIXES:
                    # Other files are named after this path, so it must not climb out of a folder.
                    parts = [part for part in name.parts if part not in ("/", "..")]
                    if (own := "/".join([prefix, *parts])) in self._places:
                        raise TTAError(f"{path} holds {name} twice. Give each image its own key.")
                    self._places[own] = (path, member.offset_data, member.size)
                    self.paths.append(own)
                    keys.append(name.with_suffix(""))
                elif name.suffix == ".cls" and (file := shard.extractfile(member)):
                    labels[name.with_suffix("")] = file.read(1000).decode(errors="replace")
            # tarfile takes a shard that is cut off between two members for a whole one.
            if shard.offset + tarfile.BLOCKSIZE > path.stat().st_size:
                raise tarfile.ReadError("it has no end")
        self.labels += map(labels.get, keys)

    def read(self, path: str) -> bytes:
        shard, start, size = self._places[path]
        with shard.open("rb") as file:
            file.seek(start)
            return file.read(size)


def shard_count(folder: Path) -> int | None:
    """How many there should be."""
    path = folder / "nshards.txt"
    text = tidy_name(read_text(path, 1)) if path.is_file() else ""
    return int(text) if text.isdecimal() else None
