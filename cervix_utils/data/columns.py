"""What the columns of a labels file say: each row's class, and which rows belong together."""

import re
from collections import Counter, defaultdict

from cervix_utils.data import words
from cervix_utils.data.spelling import id_keys, is_rounded, plain, plain_number, tidy, without_decimals
from cervix_utils.data.tables import Table
from cervix_utils.errors import CervixError, name_some

# Headings are compared by `heading_key`. The OTHER ones count only where none of the usual ones is there.
FILE_HEADINGS = ("file", "filepath", "imagefile", "imagepath", "path", "image", "fname", "img", "imgpath")
OTHER_FILE_HEADINGS = (
    *("files", "images", "picture", "photo", "field", "fov", "crop", "cell", "name", "id"),
    *("datei", "bild", "fichier", "archivo", "arquivo", "imagen", "imagem"),
)
LABEL_HEADINGS = ("labels", "class", "category", "diagnosis")
OTHER_LABEL_HEADINGS = (
    *("target", "truth", "groundtruth", "truelabel", "classlabel", "classification", "annotation"),
    *("cellclass", "celltype", "dx", "grade", "bethesda", "bethesdasystem"),
    *("klasse", "classe", "clase", "diagnose", "diagnostic", "diagnostico", "etiqueta"),
)
FOLDER_HEADINGS = ("folder", "subfolder", "directory", "dir")
# The headings of each kind of group, from the widest kind to the narrowest
GROUP_HEADINGS = {
    "patient": f"{words.PERSON}|patients|medicalrecord|(hospital|nhs|chart)(no|number)",
    "group": "group",
    "case": "case",
    "accession": "accession|lab(no|number)|studyid",
    "specimen": "specimen",
    "sample": "sample",
    "smear": "smear",
    "slide": "slide|wsi",
}
ID_WORDS = "id|uid|identifier|name|number|num|no|nr|code|barcode|ref"

# Excel writes TRUE and FALSE in its own language.
TICKED = {"1", "yes", "y", "x", "true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"}
UNTICKED = {"0", "no", "n", "", "false", "falsch", "faux", "falso", "onwaar"}
NO_LABEL = re.compile(r"\?*|n[/.]a\.?|#n/a|<na>|nan|null|#[a-z/0]+[!?]|tbd|missing|(un|not |no )label(l?ed)?")
DOUBTFUL_LABELS = {"na", "none", "unknown", "-", "--", "–", "—", "."}


def heading_key(heading: str) -> str:
    """A heading's letters, less a remark in brackets and words such as "id": "Patient No." is "patient"."""
    letters = "".join(_words(heading))
    return re.sub(f"^id(?=...)|(?<=..)({ID_WORDS})+$", "", letters)


def _words(heading: str) -> list[str]:
    without_remark = re.sub(r"(?<=.)[(\[].*", "", plain(heading))
    spelt_out = without_remark.replace("n°", "no")
    return re.findall("[a-z]+", " ".join(words.words(spelt_out)))


def columns_headed(headings: list[str], known: tuple[str, ...]) -> list[int]:
    """The positions of the headings that are known, in the order of `known`."""
    keys = [heading_key(heading) for heading in headings]
    return [column for wanted in known for column, key in enumerate(keys) if key == wanted]


def file_columns(headings: list[str]) -> list[int]:
    """The columns that may name images."""
    return columns_headed(headings, FILE_HEADINGS) or columns_headed(headings, OTHER_FILE_HEADINGS)


def folder_columns(table: Table) -> list[int]:
    """The columns that may tell images of one name apart."""
    return columns_headed(table.headings, FOLDER_HEADINGS) + group_columns(table)


def label_columns(headings: list[str]) -> list[int]:
    """The columns headed "label" or, failing that, with a word that means the same."""
    for known in (("label",), LABEL_HEADINGS, OTHER_LABEL_HEADINGS):
        if columns := columns_headed(headings, known):
            return columns
    return []


def read_classes(table: Table, taken: list[int]) -> tuple[list[list[str]], list[int]]:
    """The labels that each row gives, and the columns that hold them. Those in `taken` have other uses."""
    columns = label_columns(table.headings)
    if not columns:
        return _ticked_classes(table, taken)
    values = [[plain_number(value) for value in table.column(column)] for column in columns]
    combinations = set(zip(*values, strict=True))
    in_words = [column for column, labels in zip(columns, values, strict=True) if not _are_numbers(labels)]
    # A class's name beside its number says the same thing twice.
    say_the_same = all(len(set(labels)) == len(combinations) for labels in values)
    are_equal = all(labels == values[0] for labels in values)
    if not (are_equal or (say_the_same and len(in_words) == 1)):
        names = " and ".join(table.headings[column] for column in columns)
        raise ValueError(f'it has the columns {names}. Call one, and only one, "label".')
    column = (in_words or columns)[0]
    return [[without_decimals(tidy(label))] for label in table.column(column)], columns


def _are_numbers(labels: list[str]) -> bool:
    return all(label.isdecimal() for label in labels if label)


def _ticked_classes(table: Table, taken: list[int]) -> tuple[list[list[str]], list[int]]:
    """The same for a table with a column for each class."""
    classes = {}
    for column, heading in enumerate(table.headings):
        marks = set(map(plain_number, table.column(column)))
        holds_ticks = marks - {""} and marks <= TICKED | UNTICKED
        ticks_every_row = marks <= TICKED  # as a column "checked" does
        if heading and column not in taken and holds_ticks and not ticks_every_row:
            classes[column] = re.sub("^(label|class)_(?=.)", "", tidy(heading))  # as pandas names them
    labels = []
    for row in table.rows.values():
        labels.append([name for column, name in classes.items() if plain_number(row[column]) in TICKED])
    if len(classes) < 2 or sum(map(bool, labels)) <= len(labels) / 2:
        headings = name_some([heading for heading in table.headings if heading])
        raise ValueError(
            f'it has no column "label", nor a column of 0 and 1 for each class. Its headings are {headings}.'
        )
    return labels, list(classes)


def signs_for_no_label(labels: set[str]) -> set[str]:
    """Those of the labels that stand for a missing one.

    A doubtful one, such as "NA", is a class where there would otherwise be only one. So is "-" beside
    "+", and "none" where no other class means normal, as in none, mild and severe.
    """
    signs = {label for label in labels if NO_LABEL.fullmatch(plain(label))}
    classes = {plain_number(label) for label in labels - signs} - DOUBTFUL_LABELS
    if len(classes) < 2:
        return signs
    doubtful = set(DOUBTFUL_LABELS)
    if "+" in classes:
        doubtful -= {"-", "–"}
    if "0" not in classes and not any(map(words.names_normal, classes)):
        doubtful -= {"none"}
    return signs | {label for label in labels if plain(label) in doubtful}


def group_columns(table: Table) -> list[int]:
    """The columns that group cells and are not empty, with the widest kind of group first."""
    kinds = {column: _group_kind(heading) for column, heading in enumerate(table.headings)}
    columns = [column for column, kind in kinds.items() if kind and any(table.column(column))]
    return sorted(columns, key=lambda column: list(GROUP_HEADINGS).index(kinds[column]))


def _group_kind(heading: str) -> str:
    """Which of GROUP_HEADINGS this is, if any. "Study patient ID" is one, but "Patient age" is not."""
    telling = [word for word in _words(heading) if not re.fullmatch(ID_WORDS, word)]
    readings = [heading_key(heading), "".join(_words(heading))]
    if not {"per", "in", "on", "is", "has", "group", "patients"} & set(telling):
        readings += telling[-1:]
    for kind, pattern in GROUP_HEADINGS.items():
        if any(re.fullmatch(pattern, reading) for reading in readings):
            return kind
    return ""


def read_groups(tables: list[Table], notes: list[str]) -> list[list[tuple[str, ...]]]:
    """For each table, the groups of each row. A row that lacks the widest has none."""
    columns = [_linking_columns(table, notes) for table in tables]
    ids: dict[str, set[str]] = defaultdict(set)
    for table, kinds in zip(tables, columns, strict=True):
        for column, kind in kinds.items():
            ids[kind].update(filter(None, table.column(column)))
    keys = {kind: id_keys(values) for kind, values in ids.items()}
    for kind, values in ids.items():
        _report_rounded(kind, values, notes)
    return [
        [_groups_of_row(row, kinds, keys) for row in table.rows.values()]
        for table, kinds in zip(tables, columns, strict=True)
    ]


def _groups_of_row(
    row: list[str], kinds: dict[int, str], keys: dict[str, dict[str, list[str]]]
) -> tuple[str, ...]:
    if not kinds or not row[next(iter(kinds))]:
        return ()
    return tuple(f"{kind}:{key}" for column, kind in kinds.items() for key in keys[kind].get(row[column], []))


def _linking_columns(table: Table, notes: list[str]) -> dict[int, str]:
    """The group columns and their kinds, less those that only count within the widest."""
    columns = group_columns(table)
    kinds = {}
    for column in columns:
        widest = columns[0]
        kind = _group_kind(table.headings[column])
        if kind != "group" and _counts_within(table.column(column), table.column(widest)):
            inner, outer = table.headings[column], table.headings[widest]
            notes.append(f"The column {inner} is numbered within {outer}, so {outer} groups the cells.")
        else:
            kinds[column] = kind
    return kinds


def _counts_within(slides: list[str], patients: list[str]) -> bool:
    """Whether most patients share a slide's number with another. Where few do, they are joined."""
    pairs = {(plain_number(a), plain_number(b)) for a, b in zip(slides, patients, strict=True) if a and b}
    patients_of_slide = Counter(slide for slide, _ in pairs)
    sharing = {patient for slide, patient in pairs if patients_of_slide[slide] > 1}
    return len(sharing) > len({patient for _, patient in pairs}) / 2


def _report_rounded(kind: str, ids: set[str], notes: list[str]) -> None:
    rounded = sorted(filter(is_rounded, ids))
    if not rounded:
        return
    cause = f"A spreadsheet has rounded {kind} ids, as in {rounded[0]}"
    advice = "Format that column as text, and enter the ids again."
    if len(ids) == 1:
        raise CervixError(f"{cause}, so that all are the same. {advice}")
    notes.append(f"{cause}. Those that now look alike are one group. {advice}")
