"""A reviewer's jobs on the published report, in a real browser, with no server or network."""

import re
import shutil
from urllib.parse import urlparse
from urllib.request import url2pathname

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from cervix_utils.reporting import papers, rule
from cervix_utils.runner.notebooks import notebooks

LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 390, "height": 844}
NO_CONNECTIONS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
NO_CONNECTIONS += ["--disable-component-update", "--disable-sync"]
OVERFLOW = "element => element.scrollWidth - element.clientWidth"
both_widths = pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=NO_CONNECTIONS)


@pytest.fixture
def out(rebuilt):
    return rebuilt[0]


@pytest.fixture
def screen():
    return LAPTOP


@pytest.fixture
def page(browser, out, screen):
    """The entry page. Nothing may be asked of the network, and no file may be missing."""
    page, faults = browser.new_page(viewport=screen, offline=True), []
    page.on("request", lambda request: re.match("file:|data:", request.url) or faults.append(request.url))
    page.on("requestfailed", lambda request: request.resource_type == "image" and faults.append(request.url))
    page.goto((out / "report.html").as_uri())
    yield page
    page.close()
    assert faults == []


def is_on_screen(page, element):
    box, screen = element.bounding_box(), page.viewport_size
    return 0 <= box["y"] <= screen["height"] - box["height"] and box["x"] + box["width"] <= screen["width"]


@both_widths
def test_the_first_screen_counts_each_papers_verdicts(page, out, screen):
    counts = pd.read_csv(out / "tables/verdict_counts.csv", index_col="paper")[list(rule.VERDICTS)]
    for letter in "AB":
        expected = {f"{n} {verdict}" for verdict, n in counts.loc[f"paper {letter}"].items() if n}
        assert set(page.locator(f"#counts-{letter} .badge").all_inner_texts()) == expected
        assert is_on_screen(page, page.locator(f"#counts-{letter}"))
    findings = page.locator(".main-claims li, .beyond li").all()
    assert len(findings) > 6
    assert all(
        is_on_screen(page, finding) for finding in (findings[:6] if screen == LAPTOP else findings[:1])
    )


@both_widths
def test_a_failed_claim_has_its_word_colour_and_reason_and_is_a_click_from_its_evidence(page):
    colours = page.locator("#terms .badge").evaluate_all(
        "all => all.map(e => getComputedStyle(e).background)"
    )
    assert len(set(colours)) == len(rule.VERDICTS)
    page.locator("#counts-B .not-reproduced.badge").click()
    assert is_on_screen(page, page.locator("tr:target"))
    claim = page.locator("#claim-b_herlev_normal")
    cells = claim.locator("td").all_inner_texts()
    assert [cells[0], *cells[2:4]] == [rule.NOT_REPRODUCED, "545", "242"] and "differs" in cells[4]
    claim.get_by_role("link").click()
    caption = page.locator("article:target .caption")
    assert caption.inner_text().startswith("B Table 2") and is_on_screen(page, caption)


def test_a_table_is_found_by_the_papers_number_and_saved(page, out):
    entry = page.locator(".index li", has_text="B Table 8")
    with page.expect_download() as saving:
        entry.get_by_role("link", name="CSV").click()
    assert saving.value.path().read_bytes() == (out / "tables/b_table8_sipakmed5.csv").read_bytes()
    assert entry.get_by_role("link", name="LaTeX").get_attribute("href") == "tables/b_table8_sipakmed5.tex"
    listed = set(page.locator(".index b").all_inner_texts())
    for kind, count in {"A Table": 7, "A Figure": 6, "B Table": 10, "B Figure": 8}.items():
        assert {f"{kind} {number}" for number in range(1, count + 1)} <= listed


def test_the_grid_fits_a_laptop_and_marks_its_best_row(page, out):
    page.get_by_role("link", name="A Table 3", exact=True).click()
    assert page.locator("#a_table3_grid .scroll").evaluate(OVERFLOW) == 0
    best = pd.read_csv(out / "tables/a_table3_grid.csv")["f1_normal"].max()
    assert f"{best:.2f}" in page.locator("#a_table3_grid tr.best").inner_text()


def test_a_notebook_has_its_prose_and_maths_and_its_code_folded(page):
    page.locator(".notebooks a", has_text="06").click()
    text = page.locator("main").inner_text()
    assert "You will learn" in text and "$" not in text and "import" not in text.split()
    assert page.locator("math[display=block]").first.bounding_box()["height"] > 10
    page.locator("details", has_text="Study(").locator("summary").click()
    assert "Study(profile" in page.locator("main").inner_text()


@both_widths
def test_no_page_is_wider_than_the_screen_and_no_pinned_column_hides_its_table(page, out, screen):
    pinned = "td:first-child:not(:only-child)"
    widths = "all => all.filter(e => getComputedStyle(e).position == 'sticky').map(e => e.offsetWidth)"
    for path in [out / "report.html", *sorted(out.glob("pages/*.html"))]:
        page.goto(path.as_uri())
        assert page.locator("html").evaluate(OVERFLOW) == 0, path.name
        assert max(page.locator(pinned).evaluate_all(widths), default=0) < 0.4 * screen["width"], path.name
        if screen == LAPTOP:
            assert not any(page.locator("article .scroll").evaluate_all(f"all => all.map({OVERFLOW})")), (
                path.name
            )


def test_every_link_leads_somewhere_and_every_claim_to_its_evidence(out):
    paths = [out / "report.html", *out.glob("pages/*.html")]
    pages = {path: BeautifulSoup(path.read_text("utf-8"), "html.parser") for path in paths}
    anchors = {path: {tag["id"] for tag in page.select("[id]")} for path, page in pages.items()}
    for path, page in pages.items():
        for link in [urlparse(tag["href"]) for tag in page.select("a[href]:not([href^=http])")]:
            target = (path.parent / url2pathname(link.path or path.name)).resolve()
            assert target.exists() and (not link.fragment or link.fragment in anchors[target]), link
        assert "did not run through" not in page.text, path.name
    entry = pages[out / "report.html"]
    assert len(entry.select(".claims td a")) == len(papers.claims())
    listed = [link["href"] for link in entry.select(".notebooks a")]
    assert len(listed) == len(notebooks()) and "scorecard" in listed[-1]
    saved = {path.stem for path in [*out.glob("tables/*.csv"), *out.glob("figures/*.pdf")]}
    assert saved <= set().union(*anchors.values())
