"""What `train` tells a user before it starts, and again in the report."""

import shlex
from collections import Counter
from pathlib import Path, PurePosixPath

from cervix_utils.data import words
from cervix_utils.data.collect import Collection
from cervix_utils.data.tree import Tree
from cervix_utils.deploy.summary import positive_class
from cervix_utils.errors import name_some
from cervix_utils.profiles import Profile


def on_the_estimate(collection: Collection, profile: Profile) -> list[str]:
    """Why the scores may say less than they seem to."""
    notes = []
    if not collection.grouped:
        notes.append(
            "No groups were given, so the estimate may be high: cells of one patient or slide can lie on "
            "both sides of a split. Add a group column with --labels."
        )
    if profile.synthetic:
        notes.append(f"Profile {profile.name} trains at a toy's size, only to test the commands.")
    return notes


def on_the_sensitivity(collection: Collection, sensitivity: float | None) -> list[str]:
    """Whether it is in doubt which class is to be found, or whether there are enough of its cells."""
    if not sensitivity:
        return []
    names, notes = collection.names, []
    positive = names[positive_class(names)]
    if sum(map(words.names_normal, names)) != 1:
        notes.append(
            f"The names do not say which class is the normal one, so --sensitivity is that of {positive}. "
            f"If {positive} is the normal one, add --merge {shlex.quote(f'normal={positive}')}."
        )
    count = int((collection.usable["label"] == positive).sum())
    if sensitivity > (reach := count / (count + 1)):
        notes.append(
            f"{count:,} cells of {positive} are too few to set a sensitivity of {100 * sensitivity:g}%. "
            f"The threshold finds them all, and can be expected to find {100 * reach:.1f}% of new ones."
        )
    return notes


def on_a_test_split(collection: Collection, data: Path, labels: Path | None) -> list[str]:
    """How to keep a folder's own test split for `cervix evaluate`. Training pools it with the rest."""
    images = Counter(PurePosixPath(name).parent.parts for name in collection.usable["name"])
    testing, training = Counter[str](), set[str]()
    for folders, steps in Tree(images).pooled.items():
        for step in steps:
            place = "/".join(folders[: step.depth + 1])
            if words.has_word(step.name, words.TRAINING):
                training.add(place)
            elif words.has_word(step.name, f"{words.TESTING}|holdout|held"):
                testing[place] += images[folders]
                break
    if not 0 < testing.total() < images.total():
        return []

    how = "move them out of --data, train, and then run `cervix evaluate` on them"
    if len(testing) == len(training) == 1:
        train_folder, test_folder = data / min(training), data / min(testing)
        if test_folder.is_dir() and not labels:  # an archive, or a labels file, has to be divided first
            how = (
                f"train with --data {shlex.quote(str(train_folder))}, and then run "
                f"`cervix evaluate MODEL --data {shlex.quote(str(test_folder))} --out DIR`"
            )
    return [
        f"The {testing.total():,} cells in {name_some(sorted(testing))} look like your own test split, and "
        f"this model trains on them too. To keep them for a final test, {how}."
    ]
