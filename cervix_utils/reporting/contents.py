"""What an output folder holds for the report: pages, their tables and figures, and the claims."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
import pandas as pd

from cervix_utils.reporting import papers, rule, tables
from cervix_utils.reporting.records import executed_path, is_scorecard, is_template, page_link, read_records

VERDICTS_WORST_FIRST = (
    rule.NOT_REPRODUCED,
    rule.SMALLER,
    rule.INCONCLUSIVE,
    rule.REPRODUCED,
    rule.NOT_TESTED,
)
PAPERS_NUMBER = re.compile(r"([AB]) ((Table |Figure |§)([\d.]+)): (.)(.*?)(\. |\.?$)")  # a caption's start
KINDS = ("Table ", "Figure ", "§")  # in the order of the index
NO_PROSE = (
    "This notebook did not run through `cervix run`, so only its tables and figures are here. "
    "To get its text too, run it with `--only {number}`."
)


@dataclass(frozen=True)
class Page:
    """A notebook that has run, with the record that it left."""

    name: str
    notebook: nbformat.NotebookNode
    record: dict[str, Any]

    @property
    def path(self) -> str:
        return page_link(self.name)

    @property
    def title(self) -> str:
        prose = "\n".join(cell.source for cell in self.notebook.cells if cell.cell_type == "markdown")
        heading = re.search(r"^# (.+)", prose, re.MULTILINE)
        return heading[1] if heading else self.name

    @property
    def profile(self) -> str:
        return self.record["profile"]["name"]

    @property
    def synthetic(self) -> bool:
        return self.record["profile"]["synthetic"]


class Item(NamedTuple):
    """A table or a figure. Only a table has `html`."""

    name: str
    caption: str
    stamp: str
    html: str
    page: Page

    @property
    def files(self) -> dict[str, str]:
        """Its files in the output folder, by their format."""
        if self.html:
            return {"CSV": f"tables/{self.name}.csv", "LaTeX": f"tables/{self.name}.tex"}
        return {"PDF": f"figures/{self.name}.pdf", "PNG": f"figures/{self.name}.png"}

    @property
    def subject(self) -> str:
        """The first sentence of its caption, without the paper's number."""
        numbered = PAPERS_NUMBER.match(self.caption)
        return numbered[5].upper() + numbered[6] if numbered else self.caption


def read_pages(out: Path) -> list[Page]:
    """A page for each notebook that has run here: the studies, the scorecard, then a user's own."""
    records, pages = read_records(out), []
    for name in sorted(records, key=lambda name: (is_template(name), is_scorecard(name))):
        path = executed_path(out, name)
        if records[name].get("executed") and path.exists():
            notebook = nbformat.read(path, 4)
        else:  # it ran as a script or in Jupyter, so any executed copy is of an earlier run
            notebook = _notebook_of_items(name, records[name])
        pages.append(Page(name, notebook, records[name]))
    return pages


def _notebook_of_items(name: str, record: dict[str, Any]) -> nbformat.NotebookNode:
    number, _, words = name.partition("_")
    prose = f"# {number} · {words.replace('_', ' ').capitalize()}\n\n{NO_PROSE.format(number=number)}"
    outputs = [nbformat.v4.new_output("display_data", metadata={"item": item}) for item in record["items"]]
    cells = [nbformat.v4.new_markdown_cell(prose), nbformat.v4.new_code_cell(outputs=outputs)]
    return nbformat.v4.new_notebook(cells=cells)


def items_of(page: Page) -> dict[str, Item]:
    """A page's tables and figures, by name."""
    saved = page.record["items"]
    return {
        name: Item(name, item["caption"], item["stamp"], item["html"], page) for name, item in saved.items()
    }


def papers_index(items: dict[str, Item]) -> dict[str, list[tuple[str, Item]]]:
    """Under each paper's letter, the items whose captions start with its numbers, such as "B Table 8:"."""
    numbered = []
    for item in items.values():
        if match := PAPERS_NUMBER.match(item.caption):
            letter, number, kind, digits = match.group(1, 2, 3, 4)
            place = KINDS.index(kind), [int(part) for part in re.findall(r"\d+", digits)]
            numbered.append((place, letter, number, item))
    index: dict[str, list[tuple[str, Item]]] = {letter: [] for letter in papers.references()}
    for _, letter, number, item in sorted(numbered, key=lambda entry: entry[0]):
        index[letter].append((number, item))
    return index


def read_claims(scorecard: Path) -> list[dict[str, Any]]:
    """The claims of a scorecard's CSV file as a page shows them, those that fall short first."""
    card = pd.read_csv(scorecard).fillna({"note": ""})
    figures = tables.readable(card[["paper_value", "ours", "ours_low", "ours_high"]])
    stated = {claim["id"]: claim for claim in papers.claims()}
    claims = []
    for row, (published, ours) in zip(card.to_dict("records"), figures.to_numpy(), strict=True):
        claim = stated.get(row["id"], {})
        row |= {"paper": row["id"][0].upper(), "published": published, "ours": ours, "reason": _reason(row)}
        row |= {"evidence": claim.get("evidence"), "main": claim.get("main", False)}
        claims.append(row)
    return sorted(claims, key=lambda claim: VERDICTS_WORST_FIRST.index(claim["verdict"]))


def _reason(row: dict[str, Any]) -> str:
    """The rule's reason for a verdict, and then the scorecard's note, as sentences."""
    reason = rule.reason(row["kind"], row["paper_value"], row["verdict"])
    note = row["note"]
    if note.startswith("needs"):
        return f"A fair test {note}, which our runs did not all have."
    if note:
        return f"{reason} {note[0].upper()}{note[1:]}.".strip()
    return reason
