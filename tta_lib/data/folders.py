"""What images' paths say of their splits and labels, on disk or in an archive."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from itertools import takewhile

from tta_lib.data.imagenet import is_wordnet_id
from tta_lib.data.readings import is_unlabelled
from tta_lib.data.rows import FOLDERS, Column, Rows, joined_columns
from tta_lib.data.splits import is_split

Places = dict[str, tuple[str, ...]]  # an image's path -> the folders that may say something of it


def _unwrapped(places: Places, classes: Container[str] = ()) -> tuple[tuple[str, ...], Places]:
    """The folders that are around every labelled image, and the places below those."""
    labelled = [each for each in set(places.values()) if not any(map(is_unlabelled, each))]
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*labelled, strict=False))
    common = tuple(names[0] for names in shared)
    ends = (n for n, name in enumerate(common) if name in classes or is_wordnet_id(name))
    around = common[: next(ends, len(common))]
    return around, {
        path: each[len(around) :] if each[: len(around)] == around else each
        for path, each in places.items()
    }


def _by_split(places: Places) -> dict[str, Places]:
    around, places = _unwrapped(places)
    distinct = set(places.values())
    outer = {each[0] for each in distinct if each}
    splits = set(filter(is_split, outer))
    classes = {name for name in outer - splits if not is_unlabelled(name)}
    if [name.lower() for name in splits] == ["train"]:
        # Among classes it is one of them, unless it has class folders of its own.
        inner = {each[1] for each in distinct if each[1:] and each[0] in splits}
        splits = splits if inner & classes or (len(inner) > 1 and len(classes) < 2) else set()
    second = {"".join(each[1:2]) for each in distinct if each}
    depth = int(not splits and len(second) > 1 and all(map(is_split, second)))  # cat/test/
    groups: dict[str, Places] = defaultdict(dict)
    for path, each in places.items():
        if each and (depth or each[0] in splits or len(splits) > 1):
            groups[each[depth]][path] = each[:depth] + each[depth + 1 :]
        else:
            groups[next(filter(is_split, around[::-1]), "")][path] = each
    return groups


def _levels(places: Places, classes: Container[str], empty: Sequence[str]) -> list[Column]:
    """The outermost folders that tell the images apart, and the innermost if those are others."""
    places = _unwrapped(places, classes)[1]
    outer = {path: each[0] for path, each in places.items() if each}
    names = {name for name in outer.values() if not is_unlabelled(name)}
    if not names:  # one folder is a class only if something else says so
        lone = Column("folder", FOLDERS, {path: "".join(path.split("/")[-2:-1]) for path in places})
        return [lone, Column("folder", FOLDERS, dict.fromkeys(places, ""), sign="labels")]
    above = {path.partition(f"{name}/")[0] for path, name in outer.items()}
    beside = tuple(path[len(each) :] for path in empty for each in above if path.startswith(each))
    beside = tuple(name for name in beside if "/" not in name and not is_split(name))
    is_plain = len(names) > 1 or any(name in classes for name in names)
    inner = {path: each[-1] for path, each in places.items() if each[1:]}
    homes = Counter(name for _, name in {(outer[path], name) for path, name in inner.items()})
    shared = [name for name in inner.values() if homes[name] > 1]
    recurs = len(set(shared)) > 1 and len(shared) > len(outer) / 2  # as classes do in each domain
    recurs |= bool(inner) and all(map(is_wordnet_id, homes))
    return [
        Column("folder", FOLDERS, outer, sign="labels" if is_plain else "", empty=beside),
        Column("subfolder", FOLDERS, inner, sign="labels" if recurs else ""),
    ]


def folder_rows(images: dict[str, str], empty: Sequence[str] = ()) -> Rows:
    """`images` maps each path to the part of it that counts. `empty` folders hold nothing."""
    groups = _by_split({path: tuple(own.split("/")[:-1]) for path, own in images.items()})
    outer = [{each[0] for each in places.values() if each} for places in groups.values()]
    classes = {name for names in outer if len(names) > 1 for name in names}
    splits = {path: split for split, places in groups.items() for path in places}
    if len(groups) == 2 and len({each[:1] for each in groups.get("", {}).values()} - {()}) > 1:
        groups = {"": groups[""]}  # one split's name among class folders does not displace them
    levels = (level for places in groups.values() for level in _levels(places, classes, empty))
    return Rows(list(images), joined_columns(levels), splits)
