"""Which of a user's cells belong together, and so must share a fold: by folder, by name, and as copies."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from itertools import zip_longest

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cervix_utils.data import words
from cervix_utils.data.copies import family_name, find_copies, is_same_image
from cervix_utils.data.datasets import DATASETS
from cervix_utils.data.images import checksum
from cervix_utils.data.reading import CellFile, ReadCell
from cervix_utils.data.spelling import plain_id
from cervix_utils.data.tree import Folders, Step, Tree, most
from cervix_utils.errors import CervixError, name_some

FEWEST_NUMBERED = 3  # fewer folders than this, such as 2023 and 2024, are pooled as splits are
FEWEST_NAMED = 4  # three may be a training, a validation and a test split in any language
BY_FOLDER = "in folder "  # starts a group that a folder gives

Names = dict[Folders, str]  # for each folder of images, the name of a folder on the way to it


def group_by_folders(
    cells: list[CellFile], tree: Tree, classes: dict[Folders, Step], notes: list[str]
) -> list[CellFile]:
    """The cells, with the groups that their patient folders give, if they have any.

    `classes` is empty if the labels came from a file. Every level then counts as lying within the classes.
    """
    levels = list(_patient_levels(tree, classes))
    if not levels:
        others = {step.name for at, own in classes.items() for step in tree.steps[at] if step != own}
        if len(others) > 1:
            notes.append(
                f"The folders {name_some(sorted(others), 5)} are taken for neither classes nor patients. "
                "If they are patients, say so with --labels."
            )
        return cells
    of_persons = [(names, above) for names, above in levels if most(set(names.values()), _names_person)]
    names, is_above_class = (of_persons or levels)[0]  # the widest, as a patient's slides stay together
    groups = [names.get(cell.file.folders) for cell in cells]

    # Subfolders of a class promise less than patient folders above it, so they never keep it from training.
    alone = set() if is_above_class else _classes_in_one_group(cells, groups)
    groups = [None if cell.label in alone else group for cell, group in zip(cells, groups, strict=True)]
    used = sorted(set(filter(None, groups)))
    is_one_to_a_cell = len(used) == len(cells) and not most(used, words.names_patient)
    if len(used) < 2 or is_one_to_a_cell:
        return cells

    notes.append(f"The cells of one folder stay in one fold: {name_some(used, 5)}.")
    if alone:
        notes.append(
            f"All cells of {name_some(sorted(alone))} lie in one such folder. It is split across the folds, "
            "so their estimate may be high."
        )
    if loose := sum(cell.file.folders not in names for cell in cells):
        notes.append(f"Cells in no such folder, and so in no group: {loose:,}.")
    return _with_groups(cells, [group and BY_FOLDER + plain_id(group) for group in groups])


def group_by_fields(cells: list[CellFile], notes: list[str]) -> list[CellFile]:
    """Marked cells, with their field as a group beside any wider one. Neighbours' squares overlap."""
    if not any(cell.groups for cell in cells):
        notes.append(
            "The cells of one field stay in one fold. If several fields show one slide or patient, say so "
            "with a column such as patient, or with a folder for each."
        )
    return [cell._replace(groups=(*cell.groups, f"field {cell.file}")) for cell in cells]


def group_by_names(cells: list[CellFile], notes: list[str]) -> list[CellFile]:
    """The cells, grouped as a public set's are, if they have kept its names in folders of the user's own."""
    for dataset in DATASETS.values():
        names = [dataset.name_in(cell.label, cell.file.stem) for cell in cells]
        named = [position for position, name in enumerate(names) if name]
        if len(named) <= len(cells) / 2:
            continue
        rows = pd.DataFrame([(cells[at].label, names[at]) for at in named], columns=["label", "name"])
        groupings = dataset.groups(rows)
        for by in dict.fromkeys([dataset.widest_group, *groupings]):
            numbers = groupings[by]
            group_at = {position: f"{by} {number}" for position, number in zip(named, numbers, strict=True)}
            groups = [group_at.get(position) for position in range(len(cells))]
            joins_cells = len(set(numbers)) < len(numbers)
            if joins_cells and not _classes_in_one_group(cells, groups):
                notes.append(f"The files are named as {dataset.title}'s are, so they are grouped by {by}.")
                return _with_groups(cells, groups)
    return cells


def find_families(
    cells: list[ReadCell], no_cells: Container[int], exact_only: bool, notes: list[str]
) -> np.ndarray:
    """One number for each image and all its copies.

    Parameters
    ----------
    cells : list of ReadCell
        The images.
    no_cells : container of int
        The positions of blanks and the like. Two equal blanks join no patients, and contradict no label.
    exact_only : bool
        Whether only equal pixels make a copy, as in a public set, whose cells are known to be distinct.
    notes : list of str
        Gets what was found.

    Raises
    ------
    CervixError
        If one image has two labels.
    """
    if exact_only:
        copies = _sharing([[checksum(cell.image.pixels)] for cell in cells])
    else:
        copies = find_copies([cell.image.pixels for cell in cells])
        if cells[0].source.mark:
            copies = _of_copied_fields(cells, copies)
        copies += _sharing([_family(cell.source) for cell in cells])
    copies = [(first, second) for first, second in copies if first not in no_cells and second not in no_cells]
    # Marks that lie close together give like squares. Their field already keeps them in one fold.
    files = [cell.source.file for cell in cells]
    copies = [(first, second) for first, second in copies if files[first] != files[second]]
    _check_labels(cells, sorted(set(copies)), notes)
    families = _components(len(cells), copies)
    if extra := len(cells) - len(set(families)):
        notes.append(f"Copies of another image: {extra:,}. Each stays in the fold of its original.")
    return families


def link(cells: list[CellFile], families: np.ndarray, notes: list[str]) -> tuple[np.ndarray, bool]:
    """Join the cells that share a group or a family of copies, directly or through others.

    Returns
    -------
    groups : ndarray
        A number for each cell. The numbers count up from 0 in the order of the cells.
    grouped : bool
        Whether most cells have a patient, slide or the like.
    """
    given = [cell.groups for cell in cells]
    folders_of_family: dict[int, set[str]] = defaultdict(set)
    for family, groups in zip(families, given, strict=True):
        folders_of_family[family].update(group for group in groups if group.startswith(BY_FOLDER))
    in_several = sum(len(folders_of_family[family]) > 1 for family in families)
    if in_several > len(cells) / 2:  # as in a folder for each augmentation
        notes.append(
            "Most cells have copies in several of those folders, so the folders are pooled after all."
        )
        given = [tuple(group for group in groups if not group.startswith(BY_FOLDER)) for groups in given]

    keys = [[f"copy of {family}", *groups] for family, groups in zip(families, given, strict=True)]
    grouped = sum(map(bool, given)) > len(cells) / 2
    return _components(len(cells), _sharing(keys)), grouped


def _patient_levels(tree: Tree, classes: dict[Folders, Step]) -> Iterator[tuple[Names, bool]]:
    """The levels of folders that may be patients, from the top, and whether each lies above the classes."""
    above, below = {}, {}
    for folders in classes or tree.steps:
        class_depth = classes[folders].depth if classes else -1
        above[folders] = [step.name for step in tree.steps[folders] if step.depth < class_depth]
        below[folders] = [step.name for step in tree.steps[folders] if step.depth > class_depth]
    for paths, is_above_class in ((above, True), (below, False)):
        for level in zip_longest(*paths.values()):
            names = {folders: name for folders, name in zip(paths, level, strict=True) if name}
            if _may_be_patients(set(names.values()), is_above_class, must_be_numbered=not classes):
                yield names, is_above_class


def _may_be_patients(names: set[str], is_above_class: bool, must_be_numbered: bool) -> bool:
    if words.name_classes(names):  # finer or coarser classes
        return False
    if most(names, words.names_patient):
        return len(names) >= (2 if is_above_class else FEWEST_NUMBERED)
    if most(names, lambda name: words.has_word(name, r"\d+")):
        return len(names) >= FEWEST_NUMBERED
    return len(names) >= FEWEST_NAMED and not must_be_numbered


def _names_person(name: str) -> bool:
    return words.names_patient(name, f"{words.PERSON}|case")


def _classes_in_one_group(cells: list[CellFile], groups: list[str | None]) -> set[str]:
    """The classes that would have no cells left to learn from while their only group is held out."""
    groups_of_class = defaultdict(set)
    for cell, group in zip(cells, groups, strict=True):
        groups_of_class[cell.label].add(group)
    return {label for label, own in groups_of_class.items() if len(own) == 1 and None not in own}


def _with_groups(cells: list[CellFile], groups: list[str | None]) -> list[CellFile]:
    return [
        cell._replace(groups=(group,)) if group else cell for cell, group in zip(cells, groups, strict=True)
    ]


def _of_copied_fields(cells: list[ReadCell], copies: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """One false link would join two whole fields. So it takes equal pixels, or most of a field's cells."""
    files = [cell.source.file for cell in cells]
    marks = Counter(files)
    links = Counter(frozenset([files[first], files[second]]) for first, second in copies)
    kept = []
    for first, second in copies:
        fields = frozenset([files[first], files[second]])
        share = links[fields] / min(marks[field] for field in fields)
        if share > 0.5 or np.array_equal(cells[first].image.pixels, cells[second].image.pixels):
            kept.append((first, second))
    return kept


def _family(cell: CellFile) -> list[str]:
    """The original that Roboflow made a file from. Its class counts too, as names restart in each class."""
    original = family_name(cell.name)
    return [f"{cell.label}/{original}"] if original else []


def _sharing(keys_of_each: list[list[str]]) -> list[tuple[int, int]]:
    """Pairs of positions that connect all who share a key."""
    first_with: dict[str, int] = {}
    pairs = []
    for position, keys in enumerate(keys_of_each):
        for key in keys:
            first = first_with.setdefault(key, position)
            if first != position:
                pairs.append((first, position))
    return pairs


def _components(count: int, pairs: list[tuple[int, int]]) -> np.ndarray:
    first, second = np.array(pairs, int).reshape(-1, 2).T
    graph = coo_array((np.ones(len(pairs)), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _check_labels(cells: list[ReadCell], copies: list[tuple[int, int]], notes: list[str]) -> None:
    """Stop for an image with two labels. Marked cells, and look-alikes, are only named."""
    same, alike = [], []
    for positions in copies:
        first, second = (cells[position] for position in positions)
        if first.source.label != second.source.label:
            both = " and ".join(f"{cell.source.name} ({cell.source.label})" for cell in (first, second))
            if not first.source.mark and is_same_image(first.image.pixels, second.image.pixels):
                same.append(both)
            else:
                alike.append(both)
    if same:
        raise CervixError(f"The same image has two labels: {name_some(same, between='; ')}.")
    if alike:
        notes.append(f"These look like copies, but have different labels: {name_some(alike, between='; ')}.")
