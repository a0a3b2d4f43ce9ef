"""A user's cells for a study: what `cervix train` would read, less the images that are no cell."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from cervix_utils.data.cells import Cell, Cells
from cervix_utils.data.collect import Collection, collect
from cervix_utils.data.datasets import DATASETS
from cervix_utils.data.sources import ARCHIVES
from cervix_utils.errors import CervixError

OPTION = re.compile(r"--(labels|pixel-size|cell-size|merge|class-level)\b")


def load(place: str | Path, labels: str | Path | None, **options: Any) -> tuple[Cells, list[str]]:
    """The cells at a path, and notes on how they were read. The options are those of `collect`.

    `place` is a folder, an archive, or a labels file whose images lie in or below its own folder.
    """
    data = Path(place).expanduser()
    labels_path = Path(labels).expanduser() if labels else None
    if not str(place).strip() or not data.exists():
        raise CervixError(
            f"{str(place)!r} is neither a public set ({', '.join(DATASETS)}) nor a file or folder. "
            f"A relative path starts from {Path.cwd()}."
        )
    if data.is_file() and data.suffix.lower() not in ARCHIVES:
        if labels_path:
            raise CervixError(f"With labels, the cells are named by their folder, and {data} is a file.")
        data, labels_path = data.parent, data
    try:
        collection = collect(data, labels_path, **options)
    except CervixError as error:
        raise CervixError(_with_arguments(str(error))) from None
    notes = list(map(_with_arguments, collection.notes))
    if not collection.grouped:
        notes.append(
            "No groups were given, so only copies of an image stay together, and scores may be high. "
            "Name each cell's patient or slide in the group column of a labels file."
        )
    return _usable(collection), notes


def _with_arguments(message: str) -> str:
    """A message that names options of `cervix train`, with what they are called in a study."""
    options = dict.fromkeys(OPTION.findall(message))
    if not options:
        return message
    arguments = ", ".join(f"`{option.replace('-', '_')}` for --{option}" for option in options)
    return f"{message}\nIn a notebook, study.cells takes {arguments}."


def _usable(collection: Collection) -> Cells:
    cells = collection.cells
    if not collection.screening.left_out:
        return cells
    rows = cells.manifest.drop(index=list(collection.screening.left_out))
    decoded = [
        Cell(row["label"], row["name"], cells.image(cell), row["format"]) for cell, row in rows.iterrows()
    ]
    usable = replace(cells, manifest=rows.reset_index(drop=True))
    usable.cache_pixels(decoded)
    return usable
