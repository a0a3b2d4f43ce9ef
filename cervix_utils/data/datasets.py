"""What is known about Herlev and SIPaKMeD: classes, tasks, file names, groups and official archives."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cervix_utils.errors import CervixError

BATCH_GAP = 5000  # a larger step between the sorted first numbers of Herlev's names starts a new batch


@dataclass(frozen=True)
class Archive:
    name: str
    classes: tuple[str, ...]
    sha256: str | None  # Herlev's is not known, so its content is verified instead


@dataclass(frozen=True)
class Dataset:
    name: str
    title: str
    folders: dict[str, str]  # class folder, in lower case -> class
    tasks: dict[int, tuple[str, ...]]  # number of classes -> the task's name for each original class
    widest_group: str  # intervals resample these groups
    pixel_size: float  # in micrometres
    # The rest is known of the public sets only.
    stem: str = ""  # the pattern of a cell's file name, without its ending
    holdout_strata: int = 0  # the task by which paper B's split is stratified
    page: str = ""
    address: str = ""
    archives: tuple[Archive, ...] = ()

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(self.folders.values())

    def task(self, classes: int) -> tuple[str, ...]:
        if classes not in self.tasks:
            raise CervixError(f"{self.title} has tasks with {sorted(self.tasks)} classes, not {classes}.")
        return self.tasks[classes]

    def official(self) -> dict[str, str]:
        """`class/name` of every cell in the official set -> the checksum of its pixels, where known."""
        with (Path(__file__).parent / "official" / f"{self.name}.csv").open(encoding="utf-8") as file:
            return {row["cell"]: row["checksum"] for row in csv.DictReader(file)}


_HERLEV = (
    "normal_superficiel",
    "normal_intermediate",
    "normal_columnar",
    "light_dysplastic",
    "moderate_dysplastic",
    "severe_dysplastic",
    "carcinoma_in_situ",
)
HERLEV = Dataset(
    name="herlev",
    title="Herlev",
    folders={name: name for name in _HERLEV},
    stem="[0-9]+-[0-9]+-[0-9]+",
    tasks={2: ("normal",) * 3 + ("abnormal",) * 4, 7: _HERLEV},
    widest_group="batch",
    pixel_size=0.201,
    holdout_strata=2,
    page="https://mde-lab.aegean.gr/index.php/downloads/",
    address="http://mde-lab.aegean.gr/images/stories/docs",
    archives=(Archive("smear2005.zip", _HERLEV, None),),
)

_SIPAKMED = {
    "Superficial-Intermediate": "3b73e406df14d60b1bd9c8ac3b01b594e70bb51ba32fb080141fc6a7f489a599",
    "Parabasal": "13e9c29f016a5b83731e038cfe518671a7815df28836dee706acba6ecd2369a8",
    "Metaplastic": "97f1badc5f606f127d2af0d18a008ebd41a2b60f44785cb332a6eaa33004d2af",
    "Koilocytotic": "653578e878e3cc63a8510cd7ec26d918637d9881e913e29a5bb205d0d9cfb70d",
    "Dyskeratotic": "a8768bc03c9e814063ff946b7ef7548067e16b760168267d2b12e95a66955cce",
}
SIPAKMED = Dataset(
    name="sipakmed",
    title="SIPaKMeD",
    folders={f"im_{name.lower()}": name.lower() for name in _SIPAKMED},
    stem="[0-9]+_[0-9]+",
    tasks={
        2: ("normal", "normal", "abnormal", "abnormal", "abnormal"),
        3: ("normal", "normal", "benign", "abnormal", "abnormal"),
        5: tuple(name.lower() for name in _SIPAKMED),
    },
    widest_group="parent",
    pixel_size=0.16,  # not published: our estimate, which notebook 10 explains
    holdout_strata=5,
    page="https://www.cs.uoi.gr/~marina/sipakmed.html",
    address="https://www.cs.uoi.gr/~marina/SIPAKMED",
    archives=tuple(Archive(f"im_{name}.7z", (name.lower(),), sha) for name, sha in _SIPAKMED.items()),
)

DATASETS = {dataset.name: dataset for dataset in (HERLEV, SIPAKMED)}


def groups_from_names(dataset: Dataset, manifest: pd.DataFrame) -> dict[str, np.ndarray]:
    """Which cells belong together, as far as the file names tell. Neither set has patient ids."""
    first = manifest["name"].str.extract(r"^(\d+)", expand=False).astype(int).to_numpy()
    if dataset.name == "sipakmed":  # the parent's number restarts in each class
        return {"parent": pd.factorize(manifest["label"] + first.astype(str))[0]}
    values, field = np.unique(first, return_inverse=True)
    batch_of_value = np.cumsum(np.diff(values, prepend=values[0]) > BATCH_GAP)
    return {"field": field, "batch": batch_of_value[field]}
