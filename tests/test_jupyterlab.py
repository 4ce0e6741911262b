"""A lesson in JupyterLab, used as a person would use it."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import jupytext
import pytest
from browsing import browser_page, needs_chromium, photograph
from conftest import class_folders
from miniatures import write
from playwright.sync_api import expect

from tta_lib.reproduce.execute import own_kernel

ROOT = Path(__file__).parent.parent
LESSON = "04_sure_graph_evolution"


def wait_for(condition, pause=lambda: time.sleep(0.2), seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        pause()
    return result


@pytest.fixture
def lab(tmp_path):
    """The address of a lesson in a JupyterLab that serves a copy of the notebooks."""
    shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks")
    for linked in ("docs", "outputs/lessons/figures"):
        shutil.copytree(ROOT / linked, tmp_path / linked)
    # Every cell is then on the page, and not only those in view.
    settings = tmp_path / "config/lab/user-settings/@jupyterlab"
    write(settings / "notebook-extension/tracker.jupyterlab-settings", '{"windowingMode": "none"}')
    write(
        settings / "apputils-extension/notification.jupyterlab-settings", '{"fetchNews": "false"}'
    )
    flags = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--log-level=ERROR"),
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    folders = {f"JUPYTER_{n.upper()}_DIR": str(tmp_path / n) for n in ("config", "data", "runtime")}
    with own_kernel():
        command = [sys.executable, "-m", "jupyterlab", *flags]
        server = subprocess.Popen(command, cwd=tmp_path, env=os.environ | folders)
        try:
            found = wait_for(
                lambda: [p for p in tmp_path.glob("runtime/jpserver-*.json") if p.read_text()]
            )
            about = json.loads(found[0].read_text())
            yield f"{about['url']}lab/tree/notebooks/{LESSON}.ipynb?token={about['token']}"
        finally:
            server.terminate()
            server.wait(60)


def replace_text(page, cell, text):
    cell.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(text)


@pytest.mark.parametrize("script", sorted(ROOT.glob("notebooks/*.py")), ids=lambda path: path.stem)
def test_a_pair_opens_whichever_file_is_newer_and_saves_unchanged(script, tmp_path):
    manager = jupytext.TextFileContentsManager(root_dir=str(tmp_path))
    for name in (script.name, f"{script.stem}.ipynb", "jupytext.toml"):
        shutil.copy(script.with_name(name), tmp_path)
    os.utime(tmp_path / script.name, (1e9, 1e9))
    manager.save(manager.get(f"{script.stem}.ipynb"), f"{script.stem}.ipynb")
    assert (tmp_path / script.name).stat().st_mtime > 1e9
    assert (tmp_path / script.name).read_bytes() == script.read_bytes()


@needs_chromium
@pytest.mark.slow
def test_run_a_lesson_move_a_slider_and_save_an_edit(lab, tmp_path):
    with browser_page() as page:
        page.goto(lab)
        page.get_by_text("| Idle").wait_for()
        cells = page.locator(".jp-CodeCell")
        parameters = jupytext.read(ROOT / f"notebooks/{LESSON}.py").cells[1].source
        replace_text(page, cells.first, f"{parameters}\nstream_images, images, orders = 200, 8, 1")
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
        errors = page.locator("[data-mime-type='application/vnd.jupyter.stderr']")
        cells.last.locator("table").or_(errors).first.wait_for()
        assert errors.all_inner_texts() == []
        assert (
            page.get_by_text("✓ Right.").count()
            == page.locator("h3", has_text="Exercise").count()
            > 0
        )
        assert page.locator("mjx-container").count() > 20 and not page.locator("mjx-merror").count()

        picture = page.locator("img.widget-image")
        before = picture.get_attribute("src")
        slider = page.locator(".widget-slider", has_text="threshold")
        slider.locator(".noUi-handle").press("ArrowRight")
        expect(slider.locator(".widget-readout")).to_have_text("0.35")
        expect(picture).not_to_have_attribute("src", before, timeout=60_000)
        picture.scroll_into_view_if_needed()
        photograph(page, "jupyterlab")

        replace_text(page, cells.last, 'say("Edited in the browser.")')
        page.keyboard.press("ControlOrMeta+s")
        script = tmp_path / f"notebooks/{LESSON}.py"
        # Paused through the page, whose requests stall while Python sleeps.
        wait_for(
            lambda: 'say("Edited in the browser.")' in script.read_text("utf-8"),
            lambda: page.wait_for_timeout(200),
        )
        assert '# %% [markdown] tags=["solution"]' in script.read_text("utf-8")

        opening = page.locator(".jp-MarkdownCell").first
        assert opening.locator("img").evaluate("image => image.naturalWidth") > 0
        opening.get_by_role("link", name="Glossary", exact=True).click()
        page.get_by_role("heading", name="Acronyms").wait_for()


@needs_chromium
@pytest.mark.slow
def test_click_a_name_for_an_image_that_is_asked_about(lab, clip_folder, tmp_path):
    lesson, saved = "08_few_labels", tmp_path / "notebooks/my_labels.csv"
    pets = class_folders(tmp_path / "pets", ("cat", "<b>$dog$", "sea_lion"), each=8)
    mine = f"stream_images, folder, backbone = 100, {str(pets)!r}, {str(clip_folder)!r}"
    with browser_page() as page:
        page.goto(lab.replace(LESSON, lesson))
        page.get_by_text("| Idle").wait_for()
        parameters = jupytext.read(ROOT / f"notebooks/{lesson}.py").cells[1].source
        replace_text(page, page.locator(".jp-CodeCell").first, f"{parameters}\n{mine}")
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
        page.get_by_text("Labels so far: 0").wait_for()
        assert page.get_by_text("✓ Right.").count() == 3 and not page.locator("mjx-merror").count()
        page.get_by_role("button", name="<b>$dog$").first.click()
        page.get_by_text("Labels so far: 1").wait_for()
        assert saved.read_text().splitlines()[1].endswith(",<b>$dog$,yes")
        page.get_by_role("button", name="none of these").nth(1).click()
        status = page.get_by_text("Labels so far: 2")
        changed = int(status.inner_text().partition("changed: ")[2].partition(".")[0])
        expect(page.locator("img.widget-image")).to_have_count(10 + min(changed, 10))
        status.scroll_into_view_if_needed()
        photograph(page, "labeller")
        page.get_by_role("button", name="Ask for more").click()
        page.get_by_text("Labels so far: 2. Click").wait_for()
        expect(page.locator("button.mod-success")).to_have_count(0)
