"""What an executed notebook leaves behind, and the index of those that are published."""

from pathlib import Path
from typing import Any

from cervix_utils.files import read_json, results_folder


def record_path(out: Path, notebook: str) -> Path:
    return out / ".records" / f"{notebook}.json"


def read_records(out: Path) -> dict[str, dict[str, Any]]:
    return {path.stem: read_json(path) for path in sorted((out / ".records").glob("[0-9]*.json"))}


def index_path() -> Path:
    return results_folder() / "index.json"


def published_index() -> dict[str, dict[str, Any]]:
    """Notebook -> the profile, the data sets and the entries behind its published tables."""
    return read_json(index_path()) if index_path().exists() else {}
