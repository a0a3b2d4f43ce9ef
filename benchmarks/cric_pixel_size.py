"""Estimate CRIC's pixel size as SIPaKMeD's was: the median mature squamous cell is about 55 µm across.

CRIC has no outlines, so we take the normal cells that lie alone. A cell counts as mature by the share of
it that its nucleus takes, which is the same at any scale.
"""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from common import options, report
from scipy import ndimage

from cervix_utils.data.datasets.cric import official_fields, official_marks

MATURE_WIDTH = 55  # in micrometres
STAINED = 0.08  # a pixel of a cell is at least this much darker than the slide, in one of its colours
SOLIDITY = 0.9  # the share of its convex hull that one cell fills; cells that touch fill less
NUCLEUS_SHARES = (0.02, 0.04, 0.08)  # limits for "mature", to show how much the choice matters


def lone_cells(path: Path, marks: pd.DataFrame) -> list[dict]:
    """The size of each convex blob that holds one mark, a normal one, and is clear of the field's edge."""
    field = cv2.blur(cv2.imread(str(path)), (5, 5))
    slide = np.percentile(field[::8, ::8], 95, axis=(0, 1))
    is_stained = (field < slide * (1 - STAINED)).any(axis=2).astype(np.uint8)
    is_stained = cv2.morphologyEx(is_stained, cv2.MORPH_OPEN, np.ones((9, 9), np.uint8))
    _, blobs = cv2.connectedComponents(is_stained)
    boxes = ndimage.find_objects(blobs)
    at_edge = {0, *blobs[0], *blobs[-1], *blobs[:, 0], *blobs[:, -1]}
    alone = marks.assign(blob=blobs[marks["y"], marks["x"]]).drop_duplicates("blob", keep=False)

    cells = []
    for mark in alone[alone["label"] == "NILM"].itertuples():
        if mark.blob in at_edge:
            continue
        box = boxes[mark.blob - 1]
        inside = blobs[box] == mark.blob
        hull = cv2.convexHull(cv2.findNonZero(inside.astype(np.uint8)))
        if inside.sum() < SOLIDITY * cv2.contourArea(hull):
            continue
        grey = field[box].mean(axis=2)[inside]
        is_nucleus = grey < (grey.min() + np.median(grey)) / 2
        height, width = inside.shape
        cells.append({"side": np.sqrt(height * width), "nucleus_share": is_nucleus.mean()})
    return cells


def main() -> None:
    arguments = options(__doc__).parse_args()
    marks = official_marks()
    found = []
    for path in sorted(arguments.data.rglob("*")):
        if path.stem in official_fields():
            found += lone_cells(path, marks[marks["field"] == path.stem])
    if not found:
        raise SystemExit(f"Error: {arguments.data} holds no unpacked fields of CRIC with a lone cell.")

    cells = pd.DataFrame(found)
    rows = []
    for limit in NUCLEUS_SHARES:
        sides = cells.loc[cells["nucleus_share"] < limit, "side"]
        row = {"nucleus under, %": 100 * limit, "cells": len(sides), "median side, px": sides.median()}
        rows.append(row | {"nm a pixel": 1000 * MATURE_WIDTH / sides.median()})
    report(rows, arguments.csv)


if __name__ == "__main__":
    main()
