"""What must hold of the site that is built from a run."""

import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

from browsing import CHROMIUM, browser_page, photograph

ROOT = Path(__file__).parent.parent
# Whatever is wider than its place, and so would need scrolling sideways.
CLIPPED = """[...document.querySelectorAll("html, article :is(div, table, img, mjx-math, td)")]
    .filter(each => !each.closest("mjx-assistive-mml, details:not([open])") && each.clientWidth)
    .filter(each => each.scrollWidth > each.clientWidth + 2
        || each.getBoundingClientRect().right > innerWidth + 1)
    .map(each => each.tagName + " " + each.textContent.slice(0, 60))"""


def follow_a_claim_to_its_table(page):
    row = page.locator("article tr", has_text="SURE beats zero-shot across domains").first
    measured = re.search(r"[+-][\d.]+ \[.+?\]", row.inner_text())[0]
    row.get_by_role("link").click()
    page.wait_for_url("**/sure_table02.html")
    assert measured in page.locator("#the-claims-that-rest-on-this-table").inner_text()
    assert is_there(page.get_by_role("link", name="The CSV"))
    dashes = page.locator("td", has_text=re.compile(r"^- "))
    assert dashes.count() == dashes.locator("a[title*='Not run: ']").count() > 0
    dashes.first.get_by_role("link").click()
    assert "Not run: " in page.locator(":target").inner_text()


def is_there(link):
    return Path(unquote(link.evaluate("a => a.pathname"))).is_file()


def check_site(run, out):
    command = [sys.executable, ROOT / "scripts/make_site.py", run, out]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    lessons = sorted(out.glob("outputs/lessons/*.html"))
    assert [page.stem for page in lessons] == sorted(p.stem for p in ROOT.glob("notebooks/*.py"))
    assert [page.name for page in lessons if str(run) in page.read_text("utf-8")] == []
    assert len(list(out.rglob("claims.html"))) == 1
    assert not out.with_name("jupyter_execute").exists()
    pages = [page.read_text("utf-8") for page in out.rglob("*.html")]
    assert any(" --profile" in page for page in pages)
    assert not any("\N{EN DASH}profile" in page for page in pages)
    titles = [re.search("<title>(.*?)( - tta_lib|tta_lib)</", page)[1] for page in pages]
    assert [title for title in titles if "_" in title] == []  # as a file's name would have
    (wheel,) = out.glob("_static/*.whl")
    assert f'href="_static/{wheel.name}"' in (out / "get-the-library.html").read_text("utf-8")
    if not CHROMIUM:
        return
    with browser_page() as page:
        page.goto((out / "index.html").as_uri())
        assert page.locator("article a[href^='outputs/lessons/']").count() >= len(lessons)
        page.locator(".sidebar-tree").get_by_text("claims hold").click()
        page.wait_for_url((out / "outputs/laptop/claims.html").as_uri())
        assert page.locator("article tr").count() > 20
        follow_a_claim_to_its_table(page)
        for lesson in lessons:
            page.locator(f".sidebar-tree a[href$='{lesson.name}']").click()
            page.wait_for_url(lesson.as_uri())
            page.evaluate("() => window.MathJax?.startup.promise")
            equations = page.locator("article .math").count()
            assert page.locator("article .math mjx-container").count() == equations
            source = (ROOT / f"notebooks/{lesson.stem}.py").read_text("utf-8")
            assert (equations > 0) == ("$" in source)
            assert page.locator("mjx-merror").count() == 0
            assert "$$" not in page.locator("article").inner_text()
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert widths and all(widths)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            photograph(page, f"site-{lesson.stem}")
            texts = page.locator("article img").evaluate_all("all => all.map(each => each.alt)")
            assert all(len(alt.split()) > 4 and not alt.startswith("Backbone") for alt in texts)
            links = page.locator("article a[download]").all()
            assert len(links) == 2 and all(map(is_there, links))
            shown = page.locator("article").inner_text()
            for paper, number in re.findall(
                r"(\w+) Table (\d+):.*\s+Nothing in this table ran", shown
            ):
                recorded = ROOT / f"outputs/laptop/tables/{paper.lower()}_table{number:0>2}.md"
                assert "## Measured" not in recorded.read_text("utf-8")
        page.set_viewport_size({"width": 1280, "height": 800})
        for path in (*out.glob("outputs/lessons/*bench*.html"), *out.rglob("sure_table02.html")):
            page.goto(path.as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            page.evaluate("fitTables()")
            assert [each for each in page.evaluate(CLIPPED) if "method" in each] == []
        page.set_viewport_size({"width": 390, "height": 800})
        for path in sorted({*out.rglob("*.html")} - {*out.glob("_*/**/*.html")}):
            page.goto(path.as_uri())
            page.evaluate("() => window.MathJax?.startup.promise")
            assert (path.name, page.evaluate(CLIPPED)) == (path.name, [])
