"""Results quoted in the README and the docs. Each is a link to its table, whose title names the cell:

    [95.1 (93.0–97.1)](figures/tables/headline.csv "accuracy: herlev; 2; cell; paper_a; 224")

The title is the column, then values that only one row has. A second and third number are the interval.
"""

import csv
import re
from pathlib import Path

from cervix_utils import files
from cervix_utils.errors import CervixError

QUOTE = re.compile(r'\[([^][]+)\](\([./]*figures/tables/(\w+\.csv) "([^:"]+): ([^"]+)"\))')
NUMBER = re.compile(r"−?\d+(?:\.(\d+))?")


def pages() -> list[Path]:
    return [files.PROJECT / "README.md", *sorted((files.PROJECT / "docs").glob("*.md"))]


def refreshed(page: str, tables: Path) -> str:
    """The page with each quote as the tables have it, to as many decimals as before."""

    def refresh(quote: re.Match[str]) -> str:
        text, link, name, column, wanted = quote.groups()
        with (tables / name).open(encoding="utf-8", newline="") as file:
            rows = [row for row in csv.DictReader(file) if set(wanted.split("; ")) <= set(row.values())]
        if len(rows) != 1:
            raise CervixError(f"The quote {quote[0]} fits {len(rows)} rows of its table, not one.")
        values = (rows[0][column + ending] for ending in ("", "_low", "_high"))
        text, numbers = NUMBER.subn(
            lambda old: f"{float(next(values)):z.{len(old[1] or '')}f}".replace("-", "−"), text
        )
        return f"[{text if numbers else next(values)}]{link}"

    return QUOTE.sub(refresh, page)
