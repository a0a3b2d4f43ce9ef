"""Merge labels into wider classes, as `--merge "abnormal=LSIL,HSIL"` asks."""

import csv
from collections.abc import Collection, Sequence

from cervix_utils.data.spelling import plain_label, tidy
from cervix_utils.errors import CervixError, name_some


def merged_classes(merge: Sequence[str], labels: Collection[str]) -> dict[str, str]:
    """The class that a model is to answer for each label.

    Parameters
    ----------
    merge : sequence of str
        Each is a class, "=", and its labels with commas between them.
    labels : collection of str
        The labels that there are. Those that `merge` does not name stay themselves.

    Examples
    --------
    >>> merged_classes(["abnormal=LSIL,HSIL"], ["normal", "LSIL", "HSIL"])
    {'normal': 'normal', 'LSIL': 'abnormal', 'HSIL': 'abnormal'}
    """
    known = {_key(label): label for label in labels}
    spellings = dict(known)
    merged: dict[str, str] = {}
    for text in [merge] if isinstance(merge, str) else merge:
        name, _, listed = map(tidy, text.partition("="))
        members = _labels_in(listed, known)
        if not name or not members:
            raise CervixError(
                f'--merge takes a class and its labels, as in "abnormal=LSIL,HSIL", not "{text}".'
            )
        name = spellings.setdefault(_key(name), name)
        for label in members:
            if merged.setdefault(label, name) != name:
                raise CervixError(f"--merge puts {label} into both {merged[label]} and {name}.")
    return {label: merged.get(label, label) for label in labels}


def _key(label: str) -> str:
    """The same for all spellings of a label, with or without a space behind its commas."""
    return ",".join(plain_label(part) for part in label.split(","))


def _labels_in(listed: str, known: dict[str, str]) -> list[str]:
    """A label may itself hold commas, so the longest run of parts that is a label is taken."""
    parts = [part for part in next(csv.reader([listed], skipinitialspace=True), []) if part.strip()]
    labels, unknown = [], []
    while parts:
        runs = [parts[:count] for count in range(len(parts), 0, -1)]
        run = next((run for run in runs if _key(",".join(run)) in known), parts[:1])
        text = ",".join(run)
        if len(run) > 1 and all(_key(part) in known for part in run):
            raise CervixError(
                f"In --merge, {text} may be one label or {len(run)}. "
                "Put one label in double quotes, or give each of several a --merge of its own."
            )
        if _key(text) in known:
            labels.append(known[_key(text)])
        else:
            unknown.append(text.strip())
        parts = parts[len(run) :]
    if unknown:
        present = name_some(sorted(known.values()), 50, between="; ")
        raise CervixError(
            f"--merge names {name_some(unknown)}, which no cell has. The labels are: {present}."
        )
    return labels
