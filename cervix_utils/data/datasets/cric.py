"""CRIC: 400 whole fields, and a table with a point on the nucleus of each of 11,534 labelled cells."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from cervix_utils.data.coordinates import marked_rows
from cervix_utils.data.datasets.base import CELL, OFFICIAL_LISTS, Dataset, Match
from cervix_utils.data.fields import Mark, side_in_pixels
from cervix_utils.data.images import ENDINGS
from cervix_utils.data.reading import CellFile
from cervix_utils.data.sources import File, read_files
from cervix_utils.data.spelling import plain_label
from cervix_utils.errors import CervixError, name_some

CLASSES = ("NILM", "ASC-US", "LSIL", "ASC-H", "HSIL", "SCC")  # of the Bethesda system
NEGATIVE = "Negative for intraepithelial lesion"  # what the table calls NILM
TABLE = "classifications.csv"
TABLE_NAME = re.compile(r"classifications.*\.(csv|tsv|txt|xlsx|xls|ods)", re.IGNORECASE)
TABLE_ADDRESS = "https://ndownloader.figshare.com/files/22494383"
TABLE_ROLE = "table of marks"
HEADINGS = ["image_filename", "bethesda_system", "nucleus_x", "nucleus_y"]
# The fields that we have seen are 1,376 to 1,388 px wide and 1,020 to 1,038 px high.
WIDTHS, HEIGHTS = range(1360, 1401), range(1010, 1051)


@cache
def official_fields() -> dict[str, int]:
    """The name of each official field, with the number of its article on figshare."""
    fields = pd.read_csv(OFFICIAL_LISTS / "cric_fields.csv")
    return dict(zip(fields["field"], fields["article"], strict=True))


@cache
def official_marks() -> pd.DataFrame:
    """Each official cell's `field`, `label`, `x` and `y`, under its name. Positions start at 0."""
    fields = pd.read_csv(OFFICIAL_LISTS / "cric_fields.csv")
    marks = pd.read_csv(OFFICIAL_LISTS / "cric.csv").merge(fields, on="image_id")
    marks["name"] = marks["field"] + "#" + marks["cell_id"].astype(str)
    return marks.set_index("name")[["field", "label", "x", "y"]]


class Cric(Dataset):
    """A cell is named `<field>#<cell_id>`, and the cells of one field belong together.

    A copy may have any of the fields, but it has each with all its cells.
    """

    @property
    def spellings(self) -> dict[str, str]:
        return super().spellings | {plain_label(NEGATIVE): "NILM"}

    def recognise(self, file: File) -> Match | None:
        if TABLE_NAME.fullmatch(file.name):
            return Match(TABLE_ROLE)
        if file.ending in ENDINGS and file.stem.lower() in official_fields():
            return Match(CELL, name=file.stem.lower())
        return None

    def list_cells(self, matches: dict[File, Match]) -> list[CellFile]:
        tables = [file for file, match in matches.items() if match.role == TABLE_ROLE]
        fields = {file: match.name for file, match in matches.items() if match.role == CELL}
        if not tables:
            raise CervixError(
                f"CRIC's fields are here, but not the table that marks their cells. Put {TABLE} among "
                f"them: it is at {TABLE_ADDRESS}"
            )
        _check_sizes(fields)
        listed = {name for table in tables for name in cells_in_table(table)}
        in_field = dict(list(official_marks().groupby("field")))
        side = side_in_pixels(self.pixel_size)
        cells = []
        for file, field in fields.items():
            for name, _, label, x, y in in_field[field].itertuples():
                if name in listed:
                    cells.append(CellFile(file, label, name, mark=Mark(x, y), side=side))
        return cells

    def official(self) -> dict[str, str]:
        return _without_checksums(official_marks())

    def expected(self, matches: dict[File, Match]) -> dict[str, str]:
        marks = official_marks()
        fields = {match.name for match in matches.values()}
        return _without_checksums(marks[marks["field"].isin(fields)])

    def amount(self, cells: int) -> str:
        total = len(official_marks())
        return f"{cells:,} of {total:,} cells" if cells < total else super().amount(cells)

    def groups(self, manifest: pd.DataFrame) -> dict[str, np.ndarray]:
        fields = manifest["name"].map(lambda name: name.partition("#")[0])
        return {"field": pd.factorize(fields, sort=True)[0]}

    def stand_in_name(self, rank: int, per_class: int, group: int, member: int) -> str:
        field = rank + group  # so that most fields have cells of several classes
        return f"{field:03}#{rank * per_class + member}"


def cells_in_table(table: File) -> list[str]:
    """The names of the cells in a copy of the table. Each of its rows must be an official one."""
    advice = f"The official table is at {TABLE_ADDRESS}"
    try:
        rows = marked_rows(table)
    except CervixError as error:
        raise CervixError(f"{error} {advice}") from None

    cells_at = defaultdict(list)  # a few nuclei are marked twice
    for name, field, label, x, y in official_marks().itertuples():
        cells_at[field, label, x, y].append(name)
    cells, strange = [], []
    for row, mark in rows:
        if lacking := [heading for heading in HEADINGS if heading not in row]:
            raise CervixError(f"{table} has no column {name_some(lacking)}. {advice}")
        file, label, x, y = (row[heading] for heading in HEADINGS)
        names = cells_at[Path(file).stem, "NILM" if label == NEGATIVE else label, mark.x, mark.y]
        cells += names
        if not names:
            strange.append(f"{label} at {x}, {y} in {file}")
    if strange:
        raise CervixError(
            f"{table} has marks that CRIC's official table has not: {name_some(strange, 3, between='; ')}. "
            f"To use marks of your own, give the file with --labels. {advice}"
        )
    return cells


def _check_sizes(fields: Iterable[File]) -> None:
    """Refuse fields that were resized or turned: their cells no longer lie where the table says."""
    misfits = []
    for file, content in read_files(sorted(fields, key=str)):
        if isinstance(content, Exception):
            continue  # it is named when it is decoded, as is a damaged image
        try:
            image = Image.open(io.BytesIO(content))
        except (OSError, ValueError, Image.DecompressionBombError):
            continue
        if image.width not in WIDTHS or image.height not in HEIGHTS:
            misfits.append(f"{file} ({image.width:,} × {image.height:,} px)")
        elif image.format == "JPEG" and image.getexif().get(ExifTags.Base.Orientation, 1) > 1:
            misfits.append(f"{file} (turned or mirrored)")
    if misfits:
        raise CervixError(
            "CRIC's marks fit its fields only as they were published, at about 1,380 × 1,030 px. They do not "
            f"fit {name_some(misfits, 3)}. Move those away, or get the originals from {CRIC.page}"
        )


def _without_checksums(marks: pd.DataFrame) -> dict[str, str]:
    return dict.fromkeys(marks["label"] + "/" + marks.index, "")


CRIC = Cric(
    name="cric",
    title="CRIC",
    folders={name.lower(): name for name in CLASSES},
    tasks={2: ("normal",) + ("abnormal",) * 5, 6: CLASSES},
    widest_group="field",
    pixel_size=0.23,  # approximate: docs/data.md says how it was checked
    centred=True,
    usual_task=2,
    holdout_strata=6,
    page="https://doi.org/10.6084/m9.figshare.c.4960286.v2",
)
