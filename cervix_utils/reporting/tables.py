"""A table as CSV for programs, and as LaTeX, HTML and text for people."""

import re
from collections.abc import Hashable, Mapping
from pathlib import Path

import pandas as pd

from cervix_utils.errors import CervixError
from cervix_utils.files import atomic
from cervix_utils.reporting import latex
from cervix_utils.reporting.provenance import Provenance
from cervix_utils.reporting.templating import environment

NUMBERS = re.compile(r"[-+\d\s.,e±\[\]]*")  # a number, perhaps with its interval, or nothing
ON_BLANKS = "A blank among the published figures is one that the paper's text does not give."
_TEMPLATES = environment()


def save(
    stem: Path,
    table: pd.DataFrame,
    caption: str,
    provenance: Provenance,
    show: Mapping[str, str] | None = None,
    best: Hashable | None = None,
) -> tuple[str, str]:
    """Write `stem.csv` and `stem.tex`, and return the HTML and the text.

    The CSV has every column. With `show`, the other forms have only those columns, under those headings.
    They set the row with the label `best` in bold.
    """
    if best is not None and best not in table.index:
        raise CervixError(f"The table has no row {best!r} to mark as the best.")
    best_row = None if best is None else list(table.index).index(best)
    has_row_labels = any(table.index.names)
    table = table.reset_index(drop=not has_row_labels)
    if "profile" in table:  # it gives its provenance row by row
        footer = "Each row of the CSV file names its profile."
        described = table
    else:
        footer = provenance.stamp()
        described = table.assign(**provenance.columns("profile", "data", "size", "seeds", "device"))
    with atomic(stem.with_suffix(".csv")) as draft:
        described.to_csv(draft, index=False, float_format="%.5g", lineterminator="\n")

    shown = readable(table, show)
    numeric = [all(map(NUMBERS.fullmatch, column)) for _, column in shown.items()]
    if _lacks_published_figures(table, show):
        footer = f"{ON_BLANKS} {footer}"
    with atomic(stem.with_suffix(".tex")) as draft:
        draft.write_text(latex.table(shown, caption, footer, numeric, best_row), encoding="utf-8")
    if show:
        footer += f" All columns are in tables/{stem.name}.csv."
    template = _TEMPLATES.get_template("table.html.j2")
    html = template.render(cells=shown, caption=caption, footer=footer, numeric=numeric, best=best_row)
    return html.replace("\n", ""), f"{caption}\n{shown.to_string(index=False)}\n{footer}"


def _lacks_published_figures(table: pd.DataFrame, show: Mapping[str, str] | None) -> bool:
    """Whether a column of a paper's figures is shown with gaps in it."""
    published = [name for name in show or table if str(name).startswith("paper_")]
    return any(0 < table[name].count() < len(table) for name in published)


def readable(table: pd.DataFrame, show: Mapping[str, str] | None = None) -> pd.DataFrame:
    """Numbers as text. `x_ci` joins `x` as "x ± ci", and `x_low` with `x_high` as "x [low, high]"."""
    cells = {}
    for name in table:
        spread = table.get(f"{name}_low", table.get(f"{name}_ci", [None] * len(table)))
        pairs = zip(table[name], pd.notna(spread), strict=True)
        cells[name] = [_cell(str(name), value, has_interval) for value, has_interval in pairs]
    text = pd.DataFrame(cells, dtype=object)
    for name in map(str, table):
        text = _join_columns(text, [name, f"{name}_ci"], "{}\xa0±\xa0{}")
        text = _join_columns(text, [name, f"{name}_low", f"{name}_high"], "{} [{},\xa0{}]")
    if show:
        if unknown := [name for name in show if name not in table]:
            raise CervixError(f"The table has no column {unknown[0]!r} to show. It has {list(table)}.")
        filled = [name for name in show if any(text[name])]
        return text[filled].rename(columns=show)
    if "note" in text and not any(text["note"]):
        text = text.drop(columns="note")
    return text.rename(columns=lambda name: str(name).replace("_", " "))


def _join_columns(text: pd.DataFrame, names: list[str], form: str) -> pd.DataFrame:
    """The table with these columns, if it has them all, written as one under the first name."""
    if not set(names) <= set(text):
        return text
    joined = [form.format(*row) if all(row) else row[0] for row in text[names].to_numpy()]
    return text.assign(**{names[0]: joined}).drop(columns=names[1:])


def _cell(column: str, value: object, has_interval: bool) -> str:
    """A value as text, with the digits that suit its column."""
    if pd.isna(value):
        return ""
    if not isinstance(value, float):
        return str(value)
    if column.startswith("p_") or column.endswith("rate") or "gradient" in column:
        return f"{value:.2g}"
    if column.endswith("loss"):
        return f"{value:.3f}"
    is_published = re.search("paper(?! [AB])", column)  # "paper A" heads our own run of that paper's recipe
    if is_published:
        return f"{value:g}"
    is_part_of_an_estimate = has_interval or column.endswith(("_low", "_high", "_ci"))
    if value.is_integer() and not is_part_of_an_estimate:  # such as a count, which pandas has made a float
        return f"{value:z.0f}"
    return f"{value:z.2f}"
