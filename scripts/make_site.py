"""Build a static site of a run's executed lessons, the claims and the manual, with Sphinx.

python scripts/make_site.py RUN OUT, where RUN is outputs/lessons or a folder from `tta reproduce`
"""

import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import nbformat
from publish_lessons import for_readers
from site_lessons import DOWNLOADS, write_page

from tta_lib.support.errors import TTAError
from tta_lib.support.folders import staged_folder
from tta_lib.support.ownership import require_ours

ROOT = Path(__file__).parent.parent
MANUAL = [
    "CHANGELOG.md",
    "docs/*.md",
    "tta_lib/samples/*.md",
    "banks/README.md",
    "outputs/laptop/*.md",
    "outputs/laptop/tables/*.md",
    "outputs/peers/README.md",
    "outputs/ours/*.md",
    "validation/README.md",
]
# A lesson saves these tables bare. One that it lays out as the paper's has a title of its own.
TITLES = {
    "rta_figure04": "RTA Figure 4: more views",
    "sure_figure03": "SURE Figure 3: its three settings",
    "sure_table05": "SURE Table 5: the datasets",
    "sure_table06": "SURE Table 6: the 80 templates",
    "03b_controls": "Controls for RTA, beside their printed accuracy",
    "03b_rta_plus": "Our own selectors, on every bank",
    "03b_views": "Plain crops against AugMix",
    "05_ablation": "SURE one part at a time, on every stream",
    "05_controls": "Controls for SURE, beside their printed accuracy",
    "05_modality_gap": "The gap between images and texts",
    "05_plain_models": "Which prompts give the printed zero-shot row?",
    "05_prior_count": "Letting SURE's prototypes move",
    "05_sure_plus": "Our own stream method, on every stream",
}
GET_THE_LIBRARY = """\
# Get the library

You can read this site with nothing installed. To run a lesson or a command, you need Python 3.11 \
or newer, and no GPU.

1. Download <a href="_static/{wheel}" download>{wheel}</a>. It is the library that this site was \
built with, and includes the lessons and their data.
2. Install it, best in a new virtual environment. pip fetches PyTorch and the other dependencies.

   ```sh
   python -m pip install {wheel} jupyterlab
   ```

3. Download a notebook from the top of its lesson, and open it with `jupyter lab`. Or run every \
lesson with `tta reproduce`.

On Colab, upload that file, and run `%pip install {wheel}` before the lesson's first cell.

The commands that begin with `make` need a checkout of the project's git repository{address}.
"""
CONFIGURATION = {
    "project": "tta_lib",
    "html_title": "tta_lib",
    "extensions": ["myst_nb", "sphinx-mathjax-offline"],
    "html_theme": "furo",
    "html_static_path": ["_static"],
    "html_css_files": ["tables.css"],
    "html_js_files": ["tables.js"],
    "html_show_copyright": False,
    "html_copy_source": False,
    "smartquotes_action": "qe",  # the default would turn a flag's -- into a dash
    "myst_enable_extensions": ["dollarmath"],
    "myst_heading_anchors": 3,
    "nb_execution_mode": "off",
    "nb_render_markdown_format": "myst",
    "nb_merge_streams": True,
    "nb_output_stderr": "remove",
}


def _contents(caption: str, entries: list[str]) -> str:
    return "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", "", *entries, "```\n"])


def _title_and_list(folder: Path) -> None:
    """Give each recorded table a title and its CSV, and list them with the papers' own first."""
    tables = sorted(folder.glob("*.md"), key=lambda path: (path.stem[0].isdigit(), path.stem))
    for table in tables:
        if not (text := table.read_text("utf-8")).startswith("#"):
            shutil.copy(ROOT / "outputs/laptop/tables" / f"{table.stem}.csv", folder)
            opening = f"[The CSV]({table.stem}.csv) has every column."
            number, *words = table.stem.split("_")
            title = TITLES.get(table.stem, f"Lesson {number}: {' '.join(words)}")
            table.write_text(f"# {title}\n\n{opening}\n\n{text}", "utf-8")
    listing = ["```{toctree}", ":maxdepth: 1", "", *(path.stem for path in tables), "```"]
    (folder / "index.md").write_text("\n".join(["# The recorded tables", "", *listing]))


def _offer_the_library(source: Path) -> None:
    """The site carries the wheel, so that a reader needs no address."""
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d"]
    subprocess.run([*command, str(source / "_static")], cwd=ROOT, check=True, capture_output=True)
    (wheel,) = source.glob("_static/*.whl")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    address = project["tool"]["tta_lib"]["repository"]
    page = GET_THE_LIBRARY.format(wheel=wheel.name, address=address and f": `git clone {address}`")
    (source / "get-the-library.md").write_text(page, "utf-8")


def gather(run: Path, source: Path) -> None:
    """Lay the pages out as the repository does, so that their links hold."""
    lessons = sorted([*run.glob("notebooks/*.ipynb"), *run.glob("*.ipynb")])
    if not lessons:
        sys.exit(f"{run} has no executed lessons. Make them with `tta reproduce --out {run}`.")
    if absent := {p.name for p in ROOT.glob("notebooks/*.ipynb")} - {p.name for p in lessons}:
        print(f"Not in {run}, and so taken from outputs/lessons: {', '.join(sorted(absent))}.")
    pages = [ROOT / "README.md", *(path for pattern in MANUAL for path in ROOT.glob(pattern))]
    for page in pages:
        links = re.findall(r"\]\(([^):#]+)[^):]*\)", page.read_text("utf-8"))
        for path in (page, *((page.parent / link).resolve() for link in links)):
            target = source / path.resolve().relative_to(ROOT.resolve())
            if (path.is_file() and path.name != "README.md") or path == page:
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, target)

    for figures in ("outputs/lessons/figures", "outputs/laptop/figures"):
        only_pictures = shutil.ignore_patterns("*.pdf")
        shutil.copytree(ROOT / figures, source / figures, ignore=only_pictures, dirs_exist_ok=True)
    for path in lessons:  # over the published copies that the README links to
        notebook = nbformat.read(path, 4) if path.parent == run else for_readers(path)
        write_page(notebook, source / "outputs" / "lessons" / path.name)
    lessons = sorted(source.glob("outputs/lessons/*.ipynb"))

    readme = source / "README.md"
    claims = ["outputs/laptop/claims", "outputs/laptop/tables/index"]
    _title_and_list(source / "outputs/laptop/tables")
    data = [
        "outputs/laptop/README",
        "outputs/peers/README",
        *(f"outputs/ours/{path.stem}" for path in sorted(ROOT.glob("outputs/ours/*.md"))),
        "banks/README",
        "validation/README",
        "tta_lib/samples/README",
        "tta_lib/samples/PHOTOGRAPHERS",
        "CHANGELOG",
    ]
    title, _, front = readme.read_text("utf-8").partition("\n")
    (source / "index.md").write_text(
        f"{title}\n\n[Get the library](get-the-library.md), or read on with nothing installed.\n"
        + front
        + _contents("Start", ["get-the-library"])
        + _contents("Lessons", [f"outputs/lessons/{path.stem}" for path in lessons])
        + _contents("Claims", claims)
        + _contents("Manual", [f"docs/{path.stem}" for path in sorted(ROOT.glob("docs/*.md"))])
        + _contents("Data and credits", data),
        "utf-8",
    )
    readme.unlink()
    (source / "conf.py").write_text("".join(f"{k} = {v!r}\n" for k, v in CONFIGURATION.items()))
    shutil.copytree(ROOT / "scripts" / "site", source / "_static")
    _offer_the_library(source)
    for kind, folder in DOWNLOADS.items():
        others = shutil.ignore_patterns(".*", "*.py", "*.toml", "profiles", "__pycache__")
        shutil.copytree(ROOT / folder, source / "_static" / kind, ignore=others)


def build(run: Path, out: Path) -> None:
    """`out` changes only if Sphinx has no warning."""
    require_ours(out, "make site", ["index.html"])
    with tempfile.TemporaryDirectory() as folder, staged_folder(out, "make site") as built:
        source, trees, pages = (Path(folder, name) for name in ("source", "trees", "pages"))
        source.mkdir()
        gather(run, source)
        flags = ["--quiet", "--fail-on-warning", "--doctree-dir", str(trees)]
        if subprocess.run([sys.executable, "-m", "sphinx", *flags, source, pages]).returncode:
            sys.exit(f"Sphinx could not build the site, and {out} is unchanged.")
        # myst-nb leaves its working files beside the pages, so those are not built in place.
        shutil.copytree(pages, built, dirs_exist_ok=True)
    print(f"Open {out / 'index.html'} in a browser.")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        build(*map(Path, sys.argv[1:]))
    except TTAError as error:
        sys.exit(str(error))
