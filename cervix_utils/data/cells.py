"""A data set's cells in one fixed order: their manifest and, where they are on this machine, their pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from cervix_utils import cache
from cervix_utils.data.arrays import is_whole, save_joined
from cervix_utils.data.datasets import DATASETS, Dataset, groups_from_names
from cervix_utils.data.images import NUCLEUS, checksum, square
from cervix_utils.errors import CervixError
from cervix_utils.files import digest

OWN_TITLE = "your cells"  # that of all but the public sets


@dataclass(frozen=True)
class Cell:
    """One decoded cell: height × width × RGB bytes and, if it has one, a mask of its regions."""

    label: str
    name: str
    pixels: np.ndarray
    file_format: str
    mask: np.ndarray | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """The cells of one data set, in a fixed order.

    Parameters
    ----------
    name : str
        The data set's name.
    manifest : DataFrame
        A row for each cell, with its name, label, size, checksum and groups.
    has_pixels : bool
        False for cells that are read from published results, which hold no pictures.
    own : Dataset, optional
        A user's classes, in place of a public set's.

    Examples
    --------
    >>> herlev = study.cells("herlev")
    >>> herlev.class_names(2)
    ['normal', 'abnormal']
    >>> plt.imshow(herlev.image(0))
    """

    name: str
    manifest: pd.DataFrame
    has_pixels: bool = True
    own: Dataset | None = None

    @classmethod
    def gather(cls, dataset: Dataset, found: list[Cell]) -> "Cells":
        """Order decoded cells by class and name, whatever layout they came from, and cache their pixels."""
        found = sorted(found, key=lambda cell: (dataset.classes.index(cell.label), cell.name))
        cells = cls.listed(dataset, found)
        cells.cache_pixels(found)
        return cells

    @classmethod
    def listed(cls, dataset: Dataset, found: list[Cell]) -> "Cells":
        """Decoded cells in the order given. They have no pictures until `cache_pixels` is called."""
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
            return cls(dataset.name, manifest.assign(**groups_from_names(dataset, manifest)))
        return cls(dataset.name, manifest, own=dataset)

    def cache_pixels(self, found: list[Cell]) -> None:
        """Save the pixels and masks of the cells that the manifest lists, unless the cache has them."""
        cache.replace_earlier_copies(self.fingerprint, self.name, self.manifest["checksum"])
        if not is_whole(self.pixels_file):
            save_joined(self.pixels_file, [cell.pixels.reshape(-1, 3) for cell in found])
        if self.has_masks and not is_whole(self.masks_file):
            save_joined(self.masks_file, [cell.mask.ravel() for cell in found if cell.mask is not None])

    def __len__(self) -> int:
        return len(self.manifest)

    def __repr__(self) -> str:
        note_on_format = {"JPEG": ", JPEG copy", "generated": ", synthetic"}
        if self.dataset.title == OWN_TITLE:
            del note_on_format["JPEG"]  # a user's files are the originals
        notes = "".join(note_on_format.get(name, "") for name in self.manifest["format"].unique())
        return f"{self.dataset.title} ({len(self):,} cells{notes})"

    @property
    def dataset(self) -> Dataset:
        """The data set's facts, such as its `title`, its original `classes` and its `pixel_size`."""
        return self.own or DATASETS[self.name]

    @cached_property
    def fingerprint(self) -> str:
        """Names, labels and pixels. Masks are left out, so a copy without them has the same runs."""
        return digest(self.manifest[["label", "name", "checksum"]].to_numpy().tolist())

    @cached_property
    def masks_fingerprint(self) -> str:
        """A hash of the masks, for the keys of the jobs that read them."""
        return digest(self.manifest["mask"].tolist())

    @property
    def has_masks(self) -> bool:
        """Whether every cell has a mask of its nucleus and its cytoplasm."""
        return bool((self.manifest["mask"] != "").all())

    def class_names(self, classes: int) -> list[str]:
        """The names of a task's classes, in the order of their labels.

        Parameters
        ----------
        classes : int
            The task, named by its number of classes.

        Examples
        --------
        >>> herlev.class_names(2)
        ['normal', 'abnormal']
        """
        return list(dict.fromkeys(self.dataset.task(classes)))

    def labels(self, classes: int) -> np.ndarray:
        """Each cell's index into `class_names`. With two classes, 0 is normal and 1 is abnormal.

        Parameters
        ----------
        classes : int
            The task, named by its number of classes.

        Examples
        --------
        >>> np.bincount(herlev.labels(2))
        array([242, 675])
        """
        names = self.class_names(classes)
        task_label = np.array([names.index(name) for name in self.dataset.task(classes)])
        return task_label[self._original_labels]

    def merging(self, fine: int, coarse: int) -> list[int]:
        """For each class of one task, the class of another that it belongs to."""
        pairs = set(zip(self.dataset.task(fine), self.dataset.task(coarse), strict=True))
        if len(pairs) != fine:
            raise CervixError(f"{self.dataset.title}'s {fine} classes do not merge into its {coarse}.")
        merged_name, coarse_names = dict(pairs), self.class_names(coarse)
        return [coarse_names.index(merged_name[name]) for name in self.class_names(fine)]

    def groups(self, by: str | None = None) -> np.ndarray:
        """The group of each cell. Cells of one group are related, such as those of one photograph.

        Parameters
        ----------
        by : {"field", "batch", "parent", "group"}, optional
            By default, the widest kind of group that the data set has.

        Examples
        --------
        >>> herlev.manifest.groupby(herlev.groups("batch")).size()
        """
        by = by or self.dataset.widest_group
        known = [name for name in ("field", "batch", "parent", "group") if name in self.manifest]
        if by not in known:
            raise CervixError(f"{self.dataset.title} can be grouped by {' or '.join(known)}, not by {by!r}.")
        return self.manifest[by].to_numpy()

    @property
    def pixels_file(self) -> Path:
        """The cached pixels of all cells, one cell after another."""
        return self._cached("pixels")

    @property
    def masks_file(self) -> Path:
        """The cached masks, laid out as `pixels_file` is."""
        return self._cached(f"masks-{self.masks_fingerprint}")

    def region(self, index: int) -> slice:
        """Where a cell lies in `pixels_file` and `masks_file`, which hold one row for each pixel."""
        return slice(self._offsets[index], self._offsets[index + 1])

    def image(self, index: int) -> np.ndarray:
        """One cell at its own size, as height × width × RGB bytes.

        Parameters
        ----------
        index : int
            The cell's row in the manifest, which `outcomes` gives as `cell`.

        Examples
        --------
        >>> plt.imshow(herlev.image(0))
        """
        return self._cut(self.pixels_file, index)

    def mask(self, index: int) -> np.ndarray:
        """For each pixel of one cell, the region that it lies in, such as `NUCLEUS`."""
        return self._cut(self.masks_file, index)

    def squares_file(self, size: int, crop: float = 1.0) -> Path:
        """All cells as a model sees them: cells × size × size × RGB, in bytes."""
        return self.derived_file(f"{size}-{crop}", lambda index: square(self.image(index), size, crop))

    def nuclei_file(self, size: int, crop: float = 1.0) -> Path:
        """For the same squares, whether each pixel lies in the nucleus."""

        def nucleus(index: int) -> np.ndarray:
            is_nucleus = self.mask(index) == NUCLEUS
            return square(is_nucleus.astype(np.float32), size, crop) >= 0.5

        return self.derived_file(f"nuclei-{self.masks_fingerprint}-{size}-{crop}", nucleus)

    def derived_file(self, what: str, make: Callable[[int], np.ndarray]) -> Path:
        """An array for each cell, cached under a name that must cover all that `make` depends on."""
        path = self._cached(what)
        if not is_whole(path):
            save_joined(path, [make(index)[np.newaxis] for index in range(len(self))])
        return path

    @cached_property
    def _original_labels(self) -> np.ndarray:
        return pd.Index(self.dataset.classes).get_indexer(self.manifest["label"])

    @cached_property
    def _offsets(self) -> np.ndarray:
        pixel_counts = self.manifest["width"] * self.manifest["height"]
        return np.cumsum([0, *pixel_counts])

    def _cached(self, what: str) -> Path:
        if not self.has_pixels:
            raise CervixError(f"Published results hold no pictures of {self.dataset.title}'s cells.")
        path = cache.decoded_folder() / f"{self.fingerprint}-{what}.npy"
        cache.claim(path)
        return path

    def _cut(self, file: Path, index: int) -> np.ndarray:
        """One cell's part of `pixels_file` or `masks_file`, in the cell's own shape."""
        if not is_whole(file):
            raise CervixError(
                f"The decoded cells in {file} are missing or damaged. "
                "Run the command or the whole notebook again, and they will be decoded afresh."
            )
        rows = np.array(np.load(file, mmap_mode="r")[self.region(index)])
        height, channels = self.manifest["height"].iat[index], rows.shape[1:]
        return rows.reshape(height, -1, *channels)
