"""Class folders, packed as Hugging Face and CLIP_benchmark pack them."""

import io
import json
import tarfile

import pyarrow as pa
from pyarrow import parquet

from tta_lib import load_dataset


def rows_of(folder):
    """Each image's bytes and label, and the classes' names."""
    dataset = load_dataset(folder)
    files = [dataset.file(path).read_bytes() for path in dataset.paths]
    return files, dataset.labels, dataset.class_names


def write_parquet(path, files, labels=None, names=None, group=2):
    columns = {"image": [{"bytes": content, "path": None} for content in files]}
    table = pa.table(columns | ({} if labels is None else {"label": labels}))
    if names:
        features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
        about = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": about})
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path, row_group_size=group)
    return path


def write_shards(root, files, labels, names, each=4):
    (root / "test").mkdir(parents=True)
    (root / "classnames.txt").write_text("\n".join(names) + "\n")
    starts = range(0, len(files), each)
    (root / "test/nshards.txt").write_text(f"{len(starts)}\n")
    for number, start in enumerate(starts):
        with tarfile.open(root / f"test/{number}.tar", "w") as shard:
            for row in range(start, min(start + each, len(files))):
                for suffix, content in (("cls", str(labels[row]).encode()), ("png", files[row])):
                    member = tarfile.TarInfo(f"s{row:07}.{suffix}")
                    member.size = len(content)
                    shard.addfile(member, io.BytesIO(content))
    return root
