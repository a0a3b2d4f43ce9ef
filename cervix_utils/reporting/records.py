"""What an executed notebook leaves behind, and the index of those that are published."""

from pathlib import Path
from typing import Any

from cervix_utils.files import read_json, results_folder


def is_scorecard(notebook: str) -> bool:
    """The scorecard sums up the other notebooks, so it comes after them all, whatever its number."""
    return "scorecard" in notebook


def is_template(notebook: str) -> bool:
    """A template is for a user's own cells. It runs only when asked for, and is never published."""
    return "your_turn" in notebook


def executed_path(out: Path, notebook: str) -> Path:
    """Where `cervix run` leaves a notebook with its outputs."""
    return out / "notebooks" / f"{notebook}.ipynb"


def page_link(notebook: str) -> str:
    """Where a notebook's page lies in an output folder."""
    return f"pages/{notebook}.html"


def record_path(out: Path, notebook: str) -> Path:
    """Where a notebook leaves its record in an output folder."""
    return out / ".records" / f"{notebook}.json"


def read_records(out: Path) -> dict[str, dict[str, Any]]:
    """The records of the numbered notebooks in an output folder, each under its notebook's name."""
    paths = sorted((out / ".records").glob("[0-9]*.json"))
    return {path.stem: read_json(path) for path in paths}


def kept_entries() -> list[str]:
    """The entries that stay in results/ although no notebook uses them yet, from its file kept.json."""
    path = results_folder() / "kept.json"
    return read_json(path) if path.exists() else []


def index_path() -> Path:
    return results_folder() / "index.json"


def published_index() -> dict[str, dict[str, Any]]:
    """For each notebook: the profile, the data sets and the entries behind its published tables."""
    return read_json(index_path()) if index_path().exists() else {}
