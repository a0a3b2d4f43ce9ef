"""CRIC: 400 whole fields, and a table with a point on the nucleus of each of 11,534 labelled cells."""

import io

import numpy as np
import pandas as pd

from cervix_utils.data.datasets.base import CELL, OFFICIAL_LISTS, Dataset, Match
from cervix_utils.data.fields import Mark, side_in_pixels
from cervix_utils.data.images import ENDINGS
from cervix_utils.data.reading import CellFile
from cervix_utils.data.sources import File, read_files

TABLE = "classifications.csv"
NEGATIVE = "Negative for intraepithelial lesion"
CLASSES = ("NILM", "ASC-US", "LSIL", "ASC-H", "HSIL", "SCC")  # of the Bethesda system; NILM is `NEGATIVE`
FIELDS = frozenset((OFFICIAL_LISTS / "cric.csv").read_text("utf-8").split()[1:])


class Cric(Dataset):
    """A cell is named `<field>#<cell_id>`, and the cells of one field belong together."""

    def recognise(self, file: File) -> Match | None:
        if file.name.lower() == TABLE:
            return Match("table of marks")
        if file.ending in ENDINGS and file.stem.lower() in FIELDS:
            return Match(CELL, name=file.stem.lower())
        return None

    def list_cells(self, matches: dict[File, Match]) -> list[CellFile]:
        fields = {match.name: file for file, match in matches.items() if match.role == CELL}
        tables = [file for file in matches if file.name.lower() == TABLE]
        side = side_in_pixels(self.pixel_size)
        cells = []
        for _, content in read_files(tables[:1]):
            for row in pd.read_csv(io.BytesIO(content)).itertuples():
                field = row.image_filename.removesuffix(".png")
                label = CLASSES[0] if row.bethesda_system == NEGATIVE else row.bethesda_system
                mark = Mark(row.nucleus_x - 1, row.nucleus_y - 1)
                if field in fields:
                    cells.append(
                        CellFile(fields[field], label, f"{field}#{row.cell_id}", mark=mark, side=side)
                    )
        return cells

    def official(self) -> dict[str, str]:
        return {}

    def groups(self, manifest: pd.DataFrame) -> dict[str, np.ndarray]:
        fields = manifest["name"].str.partition("#")[0]
        return {"field": pd.factorize(fields, sort=True)[0]}

    def stand_in_name(self, rank: int, per_class: int, group: int, member: int) -> str:
        return f"{rank}-{group}#{member}"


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
