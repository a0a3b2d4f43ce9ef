"""The table of out-of-fold predictions that a model's folder keeps."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from cervix_utils.deploy.writing.csv_output import as_text, table_text

if TYPE_CHECKING:  # predicting should not wait for the libraries that read labels
    from cervix_utils.data.collect import Collection

TEXT_COLUMNS = ("file", "label", "fine_label", "prediction", "decision", "reason")


def as_csv(collection: "Collection", outcomes: pd.DataFrame) -> str:
    """A row for each training cell, as judged by the networks and the rules that had not seen it."""
    names = dict(enumerate(collection.names))
    manifest = collection.cells.manifest.iloc[outcomes["cell"]].reset_index(drop=True)
    table = pd.DataFrame({"file": manifest["name"], "label": outcomes["label"].map(names)})
    if len(collection.cells.dataset.classes) > len(names):
        table["fine_label"] = manifest["label"]
    table[["group", "fold"]] = outcomes[["group", "fold"]]
    table["prediction"] = outcomes["prediction"].map(names)
    table["confidence"] = outcomes["confidence"]
    table["decision"] = (outcomes["reason"] == "").map({True: "accept", False: "refer"})
    table["reason"] = outcomes["reason"]
    for label, name in names.items():
        table[f"p_{name}"] = outcomes[f"p_{label}"]
    return table_text(table.round(5))


def read(path: Path) -> pd.DataFrame:
    """The table, with each name as the user wrote it. A class called "NA" or "1" stays text."""
    table = pd.read_csv(path, dtype=dict.fromkeys(TEXT_COLUMNS, str), keep_default_na=False)
    return table.map(_as_written)


def _as_written(value: object) -> object:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    if isinstance(value, str) and value and as_text(value[1:]) == value:
        return value[1:]
    return value
