"""Headless Chromium, which may open local files and loopback and nothing else."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = os.environ.get("TTA_CHROMIUM") or next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH or in TTA_CHROMIUM")


@contextmanager
def browser_page():
    """A page. On leaving, it must have asked for nothing from another machine."""
    outside = []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(120_000)
        page.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), refuse)
        yield page
        browser.close()
    assert outside == []


def photograph(page, name):
    """Keep a screenshot, if TTA_SCREENSHOTS names a folder for it."""
    if folder := os.environ.get("TTA_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))
