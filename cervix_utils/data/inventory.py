"""All files under a user's path: the images of cells, and a record of every file that is left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from cervix_utils.data import geojson
from cervix_utils.data.datasets import DATASETS, Dataset
from cervix_utils.data.datasets.base import CELL, MISNAMED
from cervix_utils.data.finding import NO_ENDING, sort_files
from cervix_utils.data.sources import File, each_file
from cervix_utils.data.spelling import printable
from cervix_utils.data.tree import Folders
from cervix_utils.errors import CervixError, name_some

# Files with these endings are no sign of a class that cannot be read, and those with the next are.
DOCUMENTS = (
    ".txt .md .rst .csv .tsv .xls .xlsx .ods .json .geojson .xml .yaml .yml .toml .ini .cfg .html .css .js "
    ".pdf .doc .docx .pptx .py .ipynb .m .r .sh .log .dat .roi .mat .parquet .pt .pth .ckpt .safetensors .svg"
)
OTHER_IMAGES = (
    ".heic .heif .avif .jxl .tga .psd .dcm .svs .ndpi .mrxs .scn .vsi .czi .nd2 .lif .lsm .oib .zvi .raw "
    ".dng .cr2 .nef .npy .exr .pcx"
)


class Inventory:
    """The files under a folder, or in an archive.

    Parameters
    ----------
    root : Path
        The folder or archive.
    labels : Path, optional
        The labels file or a folder of GeoJSON files, which are not counted if they lie there.

    Attributes
    ----------
    images : list of File
        Those that may be cells.
    unopened : list of File
        Files, archives and folders that will not open.
    left_out : dict
        The other files, by kind.
    """

    def __init__(self, root: Path, labels: Path | None = None) -> None:
        if not root.exists():
            raise CervixError(f"{root} does not exist.")
        self.root = root.resolve()
        labels = labels and labels.resolve()
        files = [file for file in each_file(self.root) if not _holds_labels(file, labels)]
        self.images: list[File] = []
        self.unopened: list[File] = []
        self.left_out: dict[str, list[File]] = defaultdict(list)
        for file, kind in sort_files(lambda: files):
            if kind:
                self.left_out[kind].append(file)
            elif file.problem:
                self.unopened.append(file)
            else:
                self.images.append(file)

    def name_of(self, file: File) -> str:
        """A file's path below the root, as text that can be printed and saved."""
        return printable(str(Path(str(file)).relative_to(self.root)))

    def public_sets(self) -> list[Dataset]:
        """The public sets that these images are. None, if they are a user's with some of a set among them."""
        present = [dataset for dataset in DATASETS.values() if self._has_cell_of(dataset)]
        if len(present) == 1 and not self._is_copy_of(present[0]):
            return []
        return present

    def unreadable_folders(self) -> dict[Folders, list[File]]:
        """Folders that seem to hold images, of which none can be read: a class could vanish with them."""
        suspects: dict[Folders, list[File]] = defaultdict(list)
        for file in self.unopened:
            suspects[file.folders].append(file)
        for ending, files in self.left_out.items():
            if ending == NO_ENDING or (ending.startswith(".") and ending not in DOCUMENTS.split()):
                fewest = 1 if ending in OTHER_IMAGES.split() else 3
                for folders, neighbours in _by_folder(files).items():
                    if len(neighbours) >= fewest:
                        suspects[folders] += neighbours
        readable = {file.folders for file in self.images}
        return {folders: files for folders, files in suspects.items() if folders not in readable}

    def counts(self) -> Counter[str]:
        """The number of files that are left out, by kind."""
        return Counter({kind: len(files) for kind, files in self.left_out.items() if files})

    def notes(self) -> list[str]:
        """A sentence for each kind of file that is left out, which names the files or their folders."""
        notes = []
        for kind, count in self.counts().items():
            places = []
            for folders, files in _by_folder(self.left_out[kind]).items():
                if len(files) > 3:
                    places.append(f"{len(files):,} in {printable('/'.join(folders) or self.root.name)}")
                else:
                    places += map(self.name_of, files)
            notes.append(f"Left out, {count:,} × {kind}: {name_some(places)}.")
        return notes

    def _has_cell_of(self, dataset: Dataset) -> bool:
        matches = filter(None, map(dataset.recognise, self.images))
        return any(match.role == CELL for match in matches)

    def _is_copy_of(self, dataset: Dataset) -> bool:
        """Whether the images that are not a set's are strays, and not cells that the user has added."""
        by_role = defaultdict(list)
        for file in self.images:
            match = dataset.recognise(file)
            by_role[match.role if match else None].append(file)
        cells, misnamed, strangers = by_role[CELL], by_role[MISNAMED], by_role[None]
        others = len(misnamed) + len(strangers)
        if len(cells) > 100 * others:
            return True
        home = _common_folders(cells)
        if len(misnamed) > 3 or any(_lies_in_subfolder(file, home) for file in strangers):
            return False
        return len(cells) > 2 * others or len(cells) >= len(dataset.official())


def _holds_labels(file: File, labels: Path | None) -> bool:
    return file.path == labels or (file.ending in geojson.ENDINGS and labels in file.path.parents)


def _common_folders(files: list[File]) -> Folders:
    """The deepest folder that holds all the files."""
    common = files[0].folders
    for file in files:
        while file.folders[: len(common)] != common:
            common = common[:-1]
    return common


def _lies_in_subfolder(file: File, folders: Folders) -> bool:
    return len(file.folders) > len(folders) and file.folders[: len(folders)] == folders


def _by_folder(files: Iterable[File]) -> dict[Folders, list[File]]:
    in_folder = defaultdict(list)
    for file in files:
        in_folder[file.folders].append(file)
    return in_folder
