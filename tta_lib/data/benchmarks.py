"""The papers' 18 benchmarks: their sizes, and the names that other projects give their folders."""

from pathlib import Path
from typing import Literal, NamedTuple

from tta_lib.support.names import plain

_COOP_GUIDE = "https://github.com/KaiyangZhou/CoOp/blob/main/DATASETS.md"


class Benchmark(NamedTuple):
    name: str
    family: Literal["natural shift", "cross-domain", "multi-label"]
    classes: int
    images: int  # in the papers' test split
    layout: str
    spellings: str = ""
    source: str = _COOP_GUIDE

    def advice(self) -> str:
        return f"{self.name} is expected as {self.layout}. To get it, see {self.source}."


def _split(
    name: str, classes: int, images: int, root: str, split: str, spellings: str = ""
) -> Benchmark:
    layout = f"split_zhou_{split}.json beside {root}"
    return Benchmark(name, "cross-domain", classes, images, layout, f"{split} {spellings}")


_WORDNET = "folders named by WordNet id"
BENCHMARKS = {
    benchmark.name: benchmark
    for benchmark in (
        Benchmark(
            "ImageNet",
            "natural shift",
            1000,
            50_000,
            f"val/ or images/val/, with {_WORDNET}",
            "imagenet-1k imagenet-1k-wds",
        ),
        Benchmark(
            "ImageNet-A", "natural shift", 200, 7_500, f"200 {_WORDNET}", "imagenet-adversarial"
        ),
        Benchmark(
            "ImageNet-V2",
            "natural shift",
            1000,
            10_000,
            "folders 0 to 999",
            "imagenetv2-matched-frequency-format-val imagenetv2-matched-frequency",
        ),
        Benchmark(
            "ImageNet-R", "natural shift", 200, 30_000, f"200 {_WORDNET}", "imagenet-rendition"
        ),
        Benchmark("ImageNet-Sketch", "natural shift", 1000, 50_889, f"1000 {_WORDNET}"),
        _split("Caltech101", 100, 2_465, "101_ObjectCategories/", "Caltech101"),
        _split("Pets", 37, 3_669, "images/", "OxfordPets", "oxford-iiit-pet"),
        _split("Cars", 196, 8_041, "cars_test/", "StanfordCars"),
        _split("Flowers", 102, 2_463, "jpg/", "OxfordFlowers", "flower102 flowers102"),
        _split("Food101", 101, 30_300, "images/", "Food101"),
        _split("SUN397", 397, 19_850, "SUN397/", "SUN397"),
        _split("DTD", 47, 1_692, "images/", "DescribableTextures"),
        _split("EuroSAT", 10, 8_100, "2750/", "EuroSAT"),
        _split("UCF101", 101, 3_783, "UCF-101-midframes/", "UCF101"),
        Benchmark(
            "Aircraft",
            "cross-domain",
            100,
            3_333,
            "variants.txt and images_variant_test.txt beside images/",
            "fgvc_aircraft fgvc-aircraft-2013b",
        ),
        Benchmark(
            "MSCOCO",
            "multi-label",
            80,
            40_137,  # of 40,504: the others have no label
            "val2014/ beside annotations/instances_val2014.json",
            "coco coco2014",
            "https://cocodataset.org",
        ),
        Benchmark(
            "VOC2007",
            "multi-label",
            20,
            4_952,
            "JPEGImages/ beside ImageSets/Main/ or Annotations/",
            "VOCdevkit",
            "`tta fetch VOC2007`",
        ),
        Benchmark(
            "NUS-WIDE",
            "multi-label",
            81,
            83_898,
            "Concepts81.txt beside Flickr/, ImageList/ and TrainTestLabels/",
            "",
            "https://github.com/Jinx630/ML-TTA",
        ),
    )
}
# A user's own folder may well have one of these names, so they never identify a benchmark.
_EVERYDAY_WORDS = {"pets", "cars", "flowers", "aircraft"}


_BY_SPELLING = {
    plain(spelling): benchmark
    for benchmark in BENCHMARKS.values()
    for spelling in (benchmark.name, *benchmark.spellings.split())
}


def benchmark_named(name: str) -> Benchmark | None:
    return _BY_SPELLING.get(plain(name))


def benchmark_at(folder: Path) -> Benchmark | None:
    """The benchmark that a path's name suggests; imagenet/images/val is ImageNet."""
    names = (part for part in reversed(folder.absolute().parts) if part not in ("val", "images"))
    name = next(names, "")
    return None if plain(name) in _EVERYDAY_WORDS else benchmark_named(name)
