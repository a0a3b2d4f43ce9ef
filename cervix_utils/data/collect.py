"""A user's labelled images as `Cells`: from a public set, a folder for each class, or a labels file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cervix_utils.data.cells import OWN_TITLE, Cell, Cells
from cervix_utils.data.datasets import Dataset
from cervix_utils.data.datasets.base import CELL
from cervix_utils.data.fields import CELL_SIZE, check_cell_size, side_in_pixels
from cervix_utils.data.grouping import find_families, group_by_fields, group_by_folders, group_by_names, link
from cervix_utils.data.images import ENDINGS
from cervix_utils.data.inventory import Inventory
from cervix_utils.data.labels import read_labels
from cervix_utils.data.layout import MAX_CLASSES, find_classes
from cervix_utils.data.magnification import to_one_scale
from cervix_utils.data.marks import known_pixel_size
from cervix_utils.data.merging import merged_classes
from cervix_utils.data.reading import CellFile, ReadCell, check_headers, check_total, read_cells
from cervix_utils.data.screening import Screening, screen
from cervix_utils.data.spelling import plain, usual_spellings
from cervix_utils.data.tree import Tree
from cervix_utils.errors import CervixError, name_some

TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods")


@dataclass(frozen=True)
class Collection:
    """A user's cells, ready to train on."""

    cells: Cells  # the manifest's `group` joins the user's groups and the copies of each image
    classes: int  # the task to answer, which may merge the cells' own classes
    grouped: bool  # whether the user's files said which cells belong together
    scale_source: str  # of the pixel size: "given", "stated", "known" for a public set, or "assumed"
    screening: Screening  # the images that are no cell
    skipped: Counter[str]  # files that are not used, by kind
    unreadable: list[str]  # each file that will not open and each mark that is off its image, with the cause
    notes: list[str]
    cell_size: float | None = None  # in micrometres, if the cells were cut from fields

    @property
    def names(self) -> list[str]:
        """The classes that a model is to answer."""
        return self.cells.class_names(self.classes)

    @property
    def usable(self) -> pd.DataFrame:
        """The manifest's rows for the images that are cells, with the class to answer as their `label`."""
        labels = pd.Categorical.from_codes(self.cells.labels(self.classes), pd.Index(self.names))
        return self.cells.manifest.assign(label=labels).drop(index=list(self.screening.left_out))


def collect(
    data: Path,
    labels: Path | None = None,
    classes: int | None = None,
    pixel_size: float | None = None,
    class_level: int | None = None,
    *,
    cell_size: float | None = None,
    merge: Sequence[str] = (),
) -> Collection:
    """Read labelled images as `cervix train` does, and cache their pixels.

    Parameters
    ----------
    data : Path
        A folder or an archive: a public set, a folder for each class, or the images of `labels`.
    labels : Path, optional
        A CSV file or workbook with each image's label and, if known, its group. For whole fields, a table
        that also has each cell's point or box, or QuPath's GeoJSON: a file, or a folder of them.
    classes : int, optional
        Chooses among the tasks of a public set.
    pixel_size : float, optional
        In micrometres. It overrules what the files state.
    class_level : int, optional
        The level of folders that holds the classes, where 1 is those that lie directly in `data`.
    cell_size : float, optional
        The side of the square that is cut around a mark, in micrometres. By default 40.
    merge : sequence of str
        Labels to answer as one class, such as "abnormal=LSIL,HSIL". The cells keep their own labels too.

    Returns
    -------
    Collection
        Its notes name whatever was left out.

    Examples
    --------
    >>> collection = collect(Path("cells"))
    >>> collection.names
    ['normal', 'abnormal']
    """
    inventory = Inventory(data, labels)
    collection, decoded = read_own(
        inventory, labels, classes, pixel_size, class_level, cell_size=cell_size, merge=merge
    )
    collection.cells.cache_pixels(decoded)
    return collection


def read_own(
    inventory: Inventory,
    labels: Path | None = None,
    classes: int | None = None,
    pixel_size: float | None = None,
    class_level: int | None = None,
    *,
    cell_size: float | None = None,
    merge: Sequence[str] = (),
) -> tuple[Collection, list[Cell]]:
    """All of `collect` that needs no cache: label the images, decode them, and scale and group the cells."""
    if labels and class_level:
        raise CervixError(
            "--labels gives the classes, so --class-level has nothing to choose. Give one of them."
        )
    if classes and merge:
        raise CervixError("--classes and --merge both choose the classes. Give one of them.")
    check_cell_size(cell_size)
    public = None if labels or class_level else _public_set(inventory)
    if classes and not public:
        raise CervixError("--classes chooses a task of a public set. Other cells keep their own classes.")

    notes: list[str] = []
    unreadable = [f"{file} ({file.problem})" for file in inventory.unopened]
    try:
        sources = _label(inventory, public, labels, class_level, bool(cell_size), notes)
        if pixel_size or cell_size:  # they overrule the side at which a public set is cut
            sources = [source._replace(side=0) for source in sources]
        cell_size = _cell_size(sources, cell_size)
        known = public.pixel_size if public else known_pixel_size({source.file for source in sources})
        own, answers = _classes({source.label for source in sources}, public, classes, merge)
        if cell_size:
            cells = _cut_out(sources, pixel_size or known, cell_size, unreadable)
        else:
            cells = _decode(sources, public, unreadable)
        if lost := set(own) - {cell.source.label for cell in cells}:
            raise CervixError(f"No image of {name_some(sorted(lost))} can be read.")
    except CervixError as error:  # what was left out is often the cause
        raise CervixError("\n".join([str(error), *notes, *_left_out(inventory, unreadable)])) from error
    notes += _left_out(inventory, unreadable)

    cells.sort(key=lambda cell: (own.index(cell.source.label), cell.source.name))  # as `Cells` are ordered
    cells, scale, scale_source = to_one_scale(cells, pixel_size, known, notes)
    screening = screen(cells, None if scale_source == "assumed" else scale)
    notes += screening.notes
    if not public:  # whose classes are known to be classes
        _check_classes_have_cells(cells, screening)
    families = find_families(cells, screening.left_out, exact_only=bool(public), notes=notes)
    groups, grouped = link([cell.source for cell in cells], families, notes)

    classes = len(set(answers))
    title = public.title if public else OWN_TITLE
    tasks = {len(own): own, classes: answers}
    folders = {label: label for label in own}
    dataset = Dataset("own", title, folders, tasks, "group", scale, centred=bool(cell_size))
    unlabelled = len(inventory.images) - len({source.file for source in sources}) if labels else 0
    skipped = inventory.counts() + Counter({"no label": unlabelled, "unreadable": len(unreadable)})
    skipped.update(screening.left_out.values())

    decoded = [Cell(source.label, source.name, image.pixels, image.file_format) for source, image, _ in cells]
    listed = Cells.listed(dataset, decoded)
    listed.manifest["group"] = groups
    collection = Collection(
        listed, classes, grouped, scale_source, screening, skipped, unreadable, notes, cell_size
    )
    return collection, decoded


def _public_set(inventory: Inventory) -> Dataset | None:
    found = inventory.public_sets()
    if len(found) > 1:
        titles = " and ".join(dataset.title for dataset in found)
        raise CervixError(f"{inventory.root} holds both {titles}. Give --data the folder or archive of one.")
    return found[0] if found else None


def _left_out(inventory: Inventory, unreadable: list[str]) -> list[str]:
    notes = inventory.notes()
    if unreadable:
        notes.append(f"Left out, as unreadable: {name_some(unreadable)}.")
    return notes


def _label(
    inventory: Inventory,
    public: Dataset | None,
    labels: Path | None,
    class_level: int | None,
    of_fields: bool,
    notes: list[str],
) -> list[CellFile]:
    """The images that have a label, each with its groups. A cell is named by its path below the root."""
    if inventory.unopened and not inventory.images:
        raise CervixError(f"No cells in {inventory.root} can be read.")
    if not inventory.images:
        raise CervixError(f"No cells in {inventory.root}: it holds no images ({', '.join(sorted(ENDINGS))}).")
    if public:
        return _by_public_set(inventory, public, notes)
    if labels:
        cells = _by_labels(inventory, labels, of_fields, notes)
    else:
        cells = _by_folders(inventory, class_level, notes)
    names = list(dict.fromkeys(cell.label for cell in cells))
    if len(names) > MAX_CLASSES:
        raise CervixError(f"{len(names)} classes are past the limit of {MAX_CLASSES}: {name_some(names)}.")
    if any(cell.mark for cell in cells):
        return group_by_fields(cells, notes)
    if any(cell.groups for cell in cells):
        return cells
    return group_by_names(cells, notes)


def _by_public_set(inventory: Inventory, dataset: Dataset, notes: list[str]) -> list[CellFile]:
    matches = {file: match for file in inventory.images if (match := dataset.recognise(file))}
    for ending in TABLES:  # a set may list its cells in one
        for file in list(inventory.left_out[ending]):
            match = dataset.recognise(file)
            if match and match.role != "other file":
                matches[file] = match
                inventory.left_out[ending].remove(file)
    for file in inventory.images:
        role = matches[file].role if file in matches else f"image not of {dataset.title}"
        if role != CELL:
            inventory.left_out[role].append(file)

    listed = dataset.list_cells(matches)
    names = pd.DataFrame([(cell.label, cell.name) for cell in listed], columns=["label", "name"])
    groups = dataset.groups(names)[dataset.widest_group]
    notes.append(f"These are cells of {dataset.title}, grouped by {dataset.widest_group}.")
    cells = []
    for cell, group in zip(listed, groups, strict=True):
        path = inventory.name_of(cell.file)
        name = f"{path}#{cell.name}" if cell.mark else path
        cells.append(cell._replace(name=name, groups=(str(group),)))
    return cells


def _by_labels(inventory: Inventory, labels: Path, of_fields: bool, notes: list[str]) -> list[CellFile]:
    rows, label_notes = read_labels(labels, inventory.images, inventory.root, of_fields)
    notes += label_notes
    cells = []
    for row in rows:
        path = inventory.name_of(row.file)
        cells.append(row._replace(name=f"{path}#{row.mark.x:g},{row.mark.y:g}" if row.mark else path))
    if any(cell.groups for cell in cells):
        return cells
    tree = Tree(Counter(cell.file.folders for cell in cells))
    return group_by_folders(cells, tree, {}, notes)


def _by_folders(inventory: Inventory, class_level: int | None, notes: list[str]) -> list[CellFile]:
    tree = Tree(Counter(file.folders for file in inventory.images))
    _check_no_class_is_lost(inventory, tree, class_level)
    classes = find_classes(tree, class_level)
    cells = []
    for file in inventory.images:
        if file.folders in classes:
            cells.append(CellFile(file, classes[file.folders].name, inventory.name_of(file)))
        else:
            inventory.left_out["image in no class's folder"].append(file)
    if not cells:
        where = f" at --class-level {class_level}" if class_level else ""
        raise CervixError(
            f"{inventory.root} has no folder for each class{where}. "
            "Sort the images into some, or give --labels, which can also mark the cells in whole fields."
        )

    pooled = {step.name for folders in classes for step in tree.pooled[folders] if step != classes[folders]}
    if len(pooled) > 1:
        notes.append(f"The folders {name_some(sorted(pooled))} are pooled: cross-validation replaces them.")
    usual = usual_spellings([cell.label for cell in cells], notes)
    cells = [cell._replace(label=usual[cell.label]) for cell in cells]
    return group_by_folders(cells, tree, classes, notes)


def _check_no_class_is_lost(inventory: Inventory, tree: Tree, class_level: int | None) -> None:
    """Stop if the tree would have another class, were all its files readable."""
    unreadable = inventory.unreadable_folders()
    if not unreadable:
        return
    counts = Counter({folders: len(files) for folders, files in unreadable.items()})
    classes = find_classes(Tree(tree.images + counts), class_level)
    readable = {step.key for folders, step in classes.items() if folders in tree.images}
    lost = [folders for folders, step in classes.items() if step.key not in readable]
    if lost:
        names = sorted({classes[folders].name for folders in lost})
        raise CervixError(
            f"No image of {name_some(names)} can be read. If that is a class, mend its files or save them as "
            "PNG or TIFF. If it is not, move it away."
        )


def _decode(sources: list[CellFile], public: Dataset | None, unreadable: list[str]) -> list[ReadCell]:
    """The cells that can be read. The other files are added to `unreadable`."""
    files = {source.file for source in sources}
    if public:  # its size is known, and looking at headers would unpack gigabytes twice
        files = {file for file in files if file.path.suffix.lower() != ".7z"}
    check_headers(files)
    cells, failed = read_cells(sources)
    unreadable += failed
    return cells


def _cell_size(sources: list[CellFile], given: float | None) -> float | None:
    """The size to cut marked cells at, or None for crops."""
    if any(source.mark for source in sources):
        return given or CELL_SIZE
    if given and sources:
        raise CervixError(
            "--cell-size is for cells that are marked in whole fields, and these have no marks. "
            "Give --labels a table with x and y, or QuPath's GeoJSON."
        )
    return None


def _cut_out(
    sources: list[CellFile], pixel_size: float | None, cell_size: float, unreadable: list[str]
) -> list[ReadCell]:
    """As `_decode`, for marked cells. Only their squares count towards the limit on pixels."""
    if pixel_size:
        check_total(len(sources) * side_in_pixels(pixel_size, cell_size) ** 2)
    cells, failed = read_cells(sources, pixel_size, cell_size)
    unreadable += failed
    if len(cells) < len(sources) / 2:
        raise CervixError(
            f"Only {len(cells):,} of {len(sources):,} marks lie on a cell of an image that can be read. "
            "Check that they were made on these images, at this size."
        )
    return cells


def _check_classes_have_cells(cells: list[ReadCell], screening: Screening) -> None:
    kept = {cell.source.label for position, cell in enumerate(cells) if position not in screening.left_out}
    if lost := sorted({cell.source.label for cell in cells} - kept):
        cause = f"{name_some(lost)} has 0 images that show a cell. If it is no class, move it away."
        raise CervixError(" ".join([cause, *screening.notes]))


def _classes(
    labels: set[str], public: Dataset | None, classes: int | None, merge: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The classes that are there, and what the model is to answer for each."""
    if public:
        own = tuple(label for label in public.classes if label in labels)
        task = dict(zip(public.classes, public.task(classes or public.usual_task), strict=True))
        answers = tuple(task[label] for label in own)
        if len(set(answers)) == 1 and not classes:  # such as Herlev's normal classes alone
            answers = own
    else:
        normal_first = sorted(labels, key=lambda label: (plain(label) != "normal", plain(label)))
        own = answers = tuple(normal_first)
    if merge and labels:
        merged = merged_classes(merge, public.classes if public else own)
        own = tuple(sorted(own, key=lambda label: plain(merged[label]) != "normal"))
        answers = tuple(merged[label] for label in own)
    if len(set(answers)) < 2:
        found = f"one class only, {answers[0]}" if answers else "no labelled image"
        raise CervixError(f"There is {found}. A model needs two classes or more.")
    return own, answers
