"""The report: `report.html` as its entry, and a page for each notebook, which nbconvert makes."""

from pathlib import Path
from typing import Any

import pandas as pd
from nbconvert import HTMLExporter
from nbconvert.preprocessors import CoalesceStreamsPreprocessor, TagRemovePreprocessor
from pygments.formatters import HtmlFormatter

from cervix_utils.files import atomic
from cervix_utils.reporting import contents, papers, prose, rule
from cervix_utils.reporting.contents import Item, Page
from cervix_utils.reporting.records import is_template
from cervix_utils.reporting.templating import TEMPLATES, environment


def write_report(out: Path, notice: str = "") -> Path:
    """Write the pages of all notebooks that have run into an output folder.

    Parameters
    ----------
    out : Path
    notice : str
        A line for the top of the entry page. Any further lines give its cause, and are folded.

    Returns
    -------
    Path
        That of the entry page.
    """
    pages = contents.read_pages(out)
    items: dict[str, Item] = {}
    for page in pages:
        if not is_template(page.name):  # a study of other cells is no evidence on the papers
            items |= contents.items_of(page)
    claims, findings = [], []
    if "scorecard" in items:
        claims = contents.read_claims(out / items["scorecard"].files["CSV"])
    if "findings" in items:
        findings = pd.read_csv(out / items["findings"].files["CSV"])["finding"].tolist()

    _write_notebook_pages(out, pages, claims)
    entry = environment().get_template("report.html.j2")
    html = entry.render(
        notice=notice,
        synthetic=any(page.synthetic for page in pages),
        papers=papers.references(),
        claims=claims,
        findings=findings,
        items=items,
        index=contents.papers_index(items),
        pages=pages,
        verdicts=contents.VERDICTS_WORST_FIRST,
        rule=prose.to_html(rule.in_words()),
        margin=rule.MARGIN,
    )
    _write(out / "report.html", html)
    return out / "report.html"


def _write_notebook_pages(out: Path, pages: list[Page], claims: list[dict[str, Any]]) -> None:
    exporter = _exporter()
    code_colours = HtmlFormatter().get_style_defs(".highlight")
    for number, page in enumerate(pages):
        neighbours = {}
        if number > 0:
            neighbours["Previous"] = pages[number - 1]
        if number + 1 < len(pages):
            neighbours["Next"] = pages[number + 1]
        resources = {"page": page, "neighbours": neighbours, "saved": contents.items_of(page)}
        resources |= {"claims": [] if is_template(page.name) else claims, "code_colours": code_colours}
        html, _ = exporter.from_notebook_node(page.notebook, resources)
        _write(out / page.path, html)


def _exporter() -> HTMLExporter:
    """It uses our template alone: those that come with nbconvert load their scripts from the network."""
    exporter = HTMLExporter(
        extra_template_basedirs=[str(TEMPLATES.parent)],
        template_name=TEMPLATES.name,
        template_file="notebook.html.j2",
        filters={"markdown": prose.to_html},
    )
    exporter.environment.autoescape = True
    exporter.register_preprocessor(CoalesceStreamsPreprocessor(), enabled=True)
    exporter.register_preprocessor(TagRemovePreprocessor(remove_cell_tags={"injected-parameters"}), True)
    return exporter


def _write(path: Path, html: str) -> None:
    with atomic(path) as draft:
        draft.write_text(html, "utf-8")
