"""The site builds without a warning, and works from the disk with nothing from elsewhere."""

import re
import subprocess
import sys

import pytest

from tests.support.browser import chromium
from tests.support.manual import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [
        sys.executable,
        "-m",
        "sphinx",
        "--quiet",
        "--fail-on-warning",
        "-c",
        "docs/_site",
        ".",
        folder,
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder


def test_the_reference_has_every_promised_name_flag_and_route(site):
    def text(pattern):
        found = (path.read_text(encoding="utf-8") for path in (site / "docs/reference").glob(pattern))
        return "".join(found)

    python, commands, http = text("api/*.html"), text("commands.html"), text("http.html")
    missing = []
    for fact in (ROOT / "tests/promises/surface.txt").read_text().splitlines():
        if fact.startswith("$"):
            found = fact.split()[-1] in commands
        elif fact.startswith(("GET", "POST")):
            found = fact in http
        else:
            found = not fact.startswith("smartcal") or fact.partition("(")[0].rpartition(".")[2] in python
        missing += [fact] * (not found)
    assert missing == []


def test_links_lead_to_the_thing_named_and_sentences_of_output_wrap(site):
    def text(page):
        return (site / f"{page}.html").read_text(encoding="utf-8")

    commands = text("docs/reference/commands").partition("<article")[2].partition("</article")[0]
    assert '<dt><a class="reference internal" href="#smartcal-check">' in commands
    assert "api/smartcal.recommend.html" not in commands
    assert "smartcal.metrics.brier" not in text("docs/checking")
    assert "\n" in re.search(r"Miscalibrated\. Prob.*?at\smost", text("examples/clinical"), re.DOTALL)[0]


def test_it_is_read_and_searched_in_a_browser(site):
    problems = []

    def only_files(route):
        if route.request.url.startswith(site.as_uri()):
            route.continue_()
        else:
            problems.append(route.request.url)
            route.abort()

    with chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.route("**/*", only_files)
        page.on("pageerror", problems.append)
        page.on("requestfailed", problems.append)
        page.goto((site / "index.html").as_uri())
        page.wait_for_url("**/docs/index.html")
        page.locator(".sidebar-search").fill("estimate_rate")
        page.keyboard.press("Enter")
        page.locator("#search-results a", has_text="smartcal.estimate_rate").click()
        page.wait_for_url("**/api/smartcal.estimate_rate.html*")

        page.goto((site / "docs/rates.html").as_uri())
        assert page.locator("article a[href*='api/smartcal.choose_rows.html'] code").count() > 0

        page.goto((site / "examples/README.html").as_uri())
        assert page.evaluate("[...document.images].filter(each => each.naturalWidth > 0).length") == 5

        page.set_viewport_size({"width": 390, "height": 800})
        for path in [
            *site.glob("examples/*.html"),
            *site.glob("docs/reference/*.html"),
            site / "README.html",
        ]:
            page.goto(path.as_uri())
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, path.name
    assert problems == []
