"""A data set's cells in one fixed order: their manifest and, where they are on this machine, their pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from cervix_utils.data.datasets import DATASETS, Dataset, groups_from_names
from cervix_utils.data.images import NUCLEUS, checksum, square
from cervix_utils.errors import CervixError
from cervix_utils.files import atomic, cache_folder, digest


@dataclass(frozen=True)
class Cell:
    label: str
    name: str
    pixels: np.ndarray
    file_format: str
    mask: np.ndarray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """`manifest` has a row for each cell. Cells read from published results have no pixels."""

    name: str
    manifest: pd.DataFrame
    has_pixels: bool = True
    own: Dataset | None = None  # a user's classes, in place of a public set's

    @classmethod
    def gather(cls, dataset: Dataset, found: list[Cell]) -> "Cells":
        """Order decoded cells by class and name, whatever layout they came from, and cache their pixels."""
        found = sorted(found, key=lambda cell: (dataset.classes.index(cell.label), cell.name))
        manifest = pd.DataFrame(
            {
                "name": cell.name,
                "label": cell.label,
                "width": cell.pixels.shape[1],
                "height": cell.pixels.shape[0],
                "format": cell.file_format,
                "checksum": checksum(cell.pixels),
                "mask": "" if cell.mask is None else checksum(cell.mask),
            }
            for cell in found
        )
        if dataset.name in DATASETS:
            cells = cls(dataset.name, manifest.assign(**groups_from_names(dataset, manifest)))
        else:
            cells = cls(dataset.name, manifest, own=dataset)
        _save(cells.pixels_file, [cell.pixels.reshape(-1, 3) for cell in found])
        if cells.has_masks:
            _save(cells.masks_file, [cell.mask.ravel() for cell in found if cell.mask is not None])
        return cells

    def __len__(self) -> int:
        return len(self.manifest)

    def __repr__(self) -> str:
        kind = {"JPEG": ", JPEG copy", "generated": ", synthetic"}
        notes = "".join(kind.get(name, "") for name in self.manifest["format"].unique())
        return f"{self.dataset.title} ({len(self):,} cells{notes})"

    @property
    def dataset(self) -> Dataset:
        return self.own or DATASETS[self.name]

    @cached_property
    def fingerprint(self) -> str:
        """Names, labels and pixels. Masks are left out, so a copy without them has the same runs."""
        return digest(self.manifest[["label", "name", "checksum"]].to_numpy().tolist())

    @cached_property
    def masks_fingerprint(self) -> str:
        return digest(self.manifest["mask"].tolist())

    @property
    def has_masks(self) -> bool:
        return bool((self.manifest["mask"] != "").all())

    def class_names(self, classes: int) -> list[str]:
        return list(dict.fromkeys(self.dataset.task(classes)))

    def labels(self, classes: int) -> np.ndarray:
        """Each cell's index into `class_names`. With two classes, 0 is normal and 1 is abnormal."""
        names = self.class_names(classes)
        of_original = np.array([names.index(name) for name in self.dataset.task(classes)])
        return of_original[self._original]

    def merging(self, fine: int, coarse: int) -> list[int]:
        """For each class of one task, the class of another that it belongs to."""
        pairs = sorted(set(zip(self.dataset.task(fine), self.dataset.task(coarse), strict=True)))
        if len(pairs) != fine:
            raise CervixError(f"{self.dataset.title}'s {fine} classes do not merge into its {coarse}.")
        return [self.class_names(coarse).index(dict(pairs)[name]) for name in self.class_names(fine)]

    def groups(self, by: str | None = None) -> np.ndarray:
        """Each cell's field, batch or parent; by default the widest that the data set has."""
        by = by or self.dataset.widest_group
        known = [name for name in ("field", "batch", "parent", "group") if name in self.manifest]
        if by not in known:
            raise CervixError(f"{self.dataset.title} can be grouped by {' or '.join(known)}, not by {by!r}.")
        return self.manifest[by].to_numpy()

    @property
    def pixels_file(self) -> Path:
        return self._cached("pixels")

    @property
    def masks_file(self) -> Path:
        return self._cached(f"masks-{self.masks_fingerprint}")

    def region(self, index: int) -> slice:
        """Where a cell lies in `pixels_file` and `masks_file`, which hold one row for each pixel."""
        return slice(self._offsets[index], self._offsets[index + 1])

    def image(self, index: int) -> np.ndarray:
        """One cell at its own size."""
        return self._cut(self.pixels_file, index)

    def mask(self, index: int) -> np.ndarray:
        return self._cut(self.masks_file, index)

    def squares_file(self, size: int, crop: float = 1.0) -> Path:
        """All cells as a model sees them: cells × size × size × RGB, in bytes."""
        return self.derived_file(f"{size}-{crop}", lambda index: square(self.image(index), size, crop))

    def nuclei_file(self, size: int, crop: float = 1.0) -> Path:
        """For the same squares, whether each pixel lies in the nucleus."""
        return self.derived_file(
            f"nuclei-{self.masks_fingerprint}-{size}-{crop}",
            lambda index: square((self.mask(index) == NUCLEUS).astype(np.float32), size, crop) >= 0.5,
        )

    def derived_file(self, what: str, make: Callable[[int], np.ndarray]) -> Path:
        """An array for each cell, cached under a name that must cover all that `make` depends on."""
        path = self._cached(what)
        if not is_whole(path):
            _save(path, [make(index)[None] for index in range(len(self))])
        return path

    @cached_property
    def _original(self) -> np.ndarray:
        return pd.Index(self.dataset.classes).get_indexer(self.manifest["label"])

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.cumsum([0, *(self.manifest["width"] * self.manifest["height"])])

    def _cached(self, what: str) -> Path:
        if not self.has_pixels:
            raise CervixError(f"Published results hold no pictures of {self.dataset.title}'s cells.")
        return cache_folder() / "decoded-1" / f"{self.fingerprint}-{what}.npy"

    def _cut(self, file: Path, index: int) -> np.ndarray:
        flat = np.array(np.load(file, mmap_mode="r")[self.region(index)])
        return flat.reshape(self.manifest["height"].iat[index], -1, *flat.shape[1:])


def is_whole(path: Path) -> bool:
    """Whether a cached array is there and as long as its header says."""
    try:
        np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True


def _save(path: Path, parts: list[np.ndarray]) -> None:
    """The parts as one array, which is never held in memory beside them."""
    shape = (sum(map(len, parts)), *parts[0].shape[1:])
    header = np.lib.format.header_data_from_array_1_0(parts[0]) | {"shape": shape, "fortran_order": False}
    with atomic(path) as draft, draft.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(part.tobytes() for part in parts)
