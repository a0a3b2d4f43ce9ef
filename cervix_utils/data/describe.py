"""`cervix data`: say how cells would be read, before anything trains."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cervix_utils.data.collect import Collection, read_own
from cervix_utils.data.inventory import Inventory
from cervix_utils.data.survey import Survey, survey
from cervix_utils.errors import CervixError, name_some

SCALE_SOURCES = {
    "given": "as given",
    "stated": "as the files state",
    "known": "as is known of these images",
    "assumed": "assumed from the size of the crops",
}


def describe(
    path: Path,
    labels: Path | None,
    class_level: int | None,
    as_json: bool,
    *,
    pixel_size: float | None = None,
    cell_size: float | None = None,
    merge: Sequence[str] = (),
) -> str:
    """What the command prints: a check of each public set that is there, or how a user's cells are read."""
    inventory = Inventory(path, labels)
    has_options = any([labels, class_level, pixel_size, cell_size, merge])
    if has_options or not inventory.public_sets():
        collection, _ = read_own(
            inventory, labels, None, pixel_size, class_level, cell_size=cell_size, merge=merge
        )
        return json.dumps(_own_json(collection), indent=1) if as_json else _own_text(collection)

    surveys = list(survey(path).values())
    if not any(one.cells for one in surveys):
        causes = [cause for one in surveys for cause in one.problems["unreadable"]]
        raise CervixError(f"No cells in {path} can be read: {name_some(causes)}.")
    if not as_json:
        return "\n".join(map(_public_text, surveys))
    reports = [one.as_json() for one in surveys]
    return json.dumps(reports if len(reports) > 1 else reports[0], indent=1)


def _own_json(collection: Collection) -> dict[str, Any]:
    usable = collection.usable
    return {
        "dataset": collection.cells.name,
        "cells": len(usable),
        "classes": usable["label"].value_counts(sort=False).to_dict(),
        "groups": usable["group"].nunique(),
        "skipped": collection.skipped.total(),
        "skipped_by_kind": dict(collection.skipped),
        "unreadable": collection.unreadable,
        "pixel_size": {"micrometres": collection.cells.dataset.pixel_size, "source": collection.scale_source},
        "cell_size": collection.cell_size,
        "notes": collection.notes,
    }


def _own_text(collection: Collection) -> str:
    report = _own_json(collection)
    title = f"Your cells ({report['cells']:,} cells in {report['groups']:,} groups)"
    scale = report["pixel_size"]
    lines = [f"{scale['micrometres']:.3g} µm a pixel, {SCALE_SOURCES[scale['source']]}."]
    if collection.cell_size:
        lines.append(f"Each cell is cut from its field, as a square of {collection.cell_size:g} µm.")
    if not collection.grouped:
        lines.append(
            "No patients or slides are known for most cells. Give them as folders, or with --labels."
        )
    return _block(title, report["classes"], lines + collection.notes)


def _public_text(one: Survey) -> str:
    report = one.as_json()
    lines = [f"{report['groups']:,} groups, by {one.dataset.widest_group}"]
    lines += [f"skipped: {count} × {kind}" for kind, count in one.skipped.items()]
    lines += one.describe_problems() or ["the whole official set"]
    return _block(str(one.cells or one.dataset.title), report["classes"], lines)


def _block(title: str, classes: dict[str, int], lines: list[str]) -> str:
    counts = [f"{count:5} {name}" for name, count in classes.items()]
    return "\n  ".join([title, *counts, *lines])
