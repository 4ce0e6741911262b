"""Images, packed as Hugging Face and CLIP_benchmark pack them."""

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


def write_parquet(path, files, labels=None, names=None, group=2, **more):
    """Or an Arrow file, as `save_to_disk` writes one. A file that is text is a path to one."""
    cell = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    images = pa.array([{"path" if isinstance(f, str) else "bytes": f} for f in files], cell)
    table = pa.table({"image": images} | ({} if labels is None else {"label": labels}) | more)
    if names:
        features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
        about = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": about})
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".arrow":
        with pa.ipc.new_stream(str(path), table.schema) as stream:
            stream.write_table(table, group)
    else:
        parquet.write_table(table, path, row_group_size=group)
    return path


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def write_shards(root, files, labels, names, each=4, suffix="tar"):
    (root / "test").mkdir(parents=True)
    (root / "classnames.txt").write_text("\n".join(names) + "\n")
    starts = range(0, len(files), each)
    (root / "test/nshards.txt").write_text(f"{len(starts)}\n")
    for number, start in enumerate(starts):
        members = {}
        for row in range(start, min(start + each, len(files))):
            members |= {f"s{row:07}.cls": str(labels[row]).encode(), f"s{row:07}.png": files[row]}
        write_tar(root / f"test/{number}.{suffix}", members)
    return root
