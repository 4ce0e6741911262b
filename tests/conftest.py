import json
import os
from pathlib import Path

# Before torch loads; see tta_lib.cli.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

import numpy as np
import pytest
import torch
from PIL import Image
from pretend_gpu import pretending

from tta_lib import TTAError, load_bank, registry
from tta_lib.cli import main
from tta_lib.models.catalogue import cached_backbone, load_backbone
from tta_lib.support import errors

BANKS = Path(__file__).parent.parent / "banks"
CALTECH = BANKS / "caltech-101"
POCKET_PHOTOS = Path(__file__).with_name("pocket-photos")  # a bank of a second backbone
CODE_FAULTS = (AttributeError, ImportError, LookupError, NameError, TypeError)
TINY_CLIP = {
    "embed_dim": 16,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8},
    "text_cfg": {"context_length": 24, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 2},
}


def pytest_collection_modifyitems(items):
    """Slow tests start first, so that quick ones fill the end and no worker waits."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TTA_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    monkeypatch.setattr(registry, "METHODS", dict(registry.METHODS))
    monkeypatch.setattr(registry, "OWN_SELECTORS", {})
    yield
    errors.PLUGIN_FILES.clear()


@pytest.fixture
def pretend_gpu(monkeypatch):
    cached_backbone.cache_clear()  # as "auto" now means another device
    with pretending(monkeypatch):
        yield
    cached_backbone.cache_clear()


@pytest.fixture(params=["this machine", "a pretend GPU"])
def any_machine(request):
    if request.param == "a pretend GPU":
        request.getfixturevalue("pretend_gpu")


def save_clip(folder, seed=0, config=TINY_CLIP):
    """An open_clip folder with seeded random weights."""
    import open_clip
    from safetensors.torch import save_file

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    torch.manual_seed(seed)
    model = open_clip.CLIP(**config, init_logit_scale=np.log(100))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return folder


@pytest.fixture(scope="session")
def clip_folder(tmp_path_factory):
    return save_clip(tmp_path_factory.mktemp("models") / "tiny-clip")


@pytest.fixture(scope="session")
def tiny_clip(clip_folder):
    return load_backbone(str(clip_folder), "cpu")


@pytest.fixture(scope="session")
def resnet_folder(tmp_path_factory):
    vision = {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "head_width": 16}
    return save_clip(
        tmp_path_factory.mktemp("models") / "tiny-resnet", 0, TINY_CLIP | {"vision_cfg": vision}
    )


def downloaded(name):
    try:
        return load_backbone(name, "cpu")
    except TTAError as error:
        if "Could not get" not in str(error) or isinstance(error.__cause__, CODE_FAULTS):
            raise
        pytest.skip(f"{name} cannot be downloaded here: {error.__cause__}")


def picture(seed, size=(48, 40)):
    """A smooth random picture, so that crops differ and JPEG keeps it."""
    coarse = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def class_folders(root, names=("cat", "dog", "sea_lion"), each=2, first_seed=0):
    for label, name in enumerate(names):
        (root / name).mkdir(parents=True)
        for index in range(each):
            picture(first_seed + label * each + index).save(root / name / f"{index:03}.png")
    return root


@pytest.fixture
def pets(tmp_path):
    return class_folders(tmp_path / "pets")


@pytest.fixture(scope="session")
def flickr():
    return load_bank("sample:clip-flickr").subset(12)


@pytest.fixture
def tta(capsys):
    """Run the command in this process; give back its status, output and error output."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def refused(tta):
    """Run a command that must fail with one message; give back the message."""

    def run(*arguments):
        status, _, errors = tta(*arguments)
        assert status not in (0, None)
        assert errors.count("error: ") == 1 and "Traceback" not in errors
        return errors[errors.index("error: ") :]

    return run


def close(actual, expected, tolerance=1e-4):
    actual, expected = (torch.as_tensor(each).cpu().double() for each in (actual, expected))
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def unit(*shape, seed=0):
    values = torch.randn(*shape, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.normalize(values, dim=-1)


class LinearPrompts:
    """A text tower small enough to differentiate by hand: features move linearly with context."""

    def __init__(self, text, texts=None):
        self.text, self.texts = text, texts
        self.class_names = [f"class{index}" for index in range(len(text))]
        self.context = unit(2, 3, seed=1).to(text)
        self.mixing = unit(*text.shape, 6, seed=2).to(text)

    def __call__(self, context):
        moved = self.text + self.mixing @ (context - self.context).ravel()
        return torch.nn.functional.normalize(moved)

    def class_texts(self, descriptions):
        return self.texts

    def sentence_features(self, sentences):
        return unit(len(sentences), self.text.shape[1], seed=3).to(self.text)


def pausing_tta(shard):
    """The source of `tta`, but it waits with this shard on disk and not yet renamed into place."""
    return f"""
import os, pathlib, signal, sys, time
from tta_lib.cli import main

signal.signal(signal.SIGINT, signal.default_int_handler)
rename = pathlib.Path.replace

def pause(partial, target):
    if target.name == "shard-{shard:05d}.safetensors":
        print("paused", os.getpid(), flush=True)
        time.sleep(120)
    return rename(partial, target)

pathlib.Path.replace = pause
sys.exit(main(sys.argv[1:]))
"""


def contents(folder):
    """Without stored answers, which are added as they end and hold their own timings."""
    files = (path for path in folder.rglob("*") if path.is_file() and not path.match(".lock*"))
    files = (path for path in files if "answers" not in path.relative_to(folder).parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
