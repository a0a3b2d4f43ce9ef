"""A model folder: how it is written and opened, and how it scores images. docs/models.md gives the format."""

import copy
import hashlib
from collections.abc import Hashable, Iterable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor

from cervix_utils.data.images import checksum
from cervix_utils.deploy import out_of_fold
from cervix_utils.deploy.backing import Backing, backing_from_scores
from cervix_utils.deploy.member import Member, in_float32
from cervix_utils.deploy.operating_point import Calibration, OperatingPoint, answers
from cervix_utils.deploy.referral import Limits
from cervix_utils.deploy.scale import Scale
from cervix_utils.deploy.summary import positive_class
from cervix_utils.errors import CervixError
from cervix_utils.files import PACKAGE, atomic, read_json, write_json
from cervix_utils.training.ensembles import ensemble_logits, merge_classes
from cervix_utils.training.models import assemble
from cervix_utils.training.recipes import Recipe

FORMAT = 4
SETTINGS, WEIGHTS, REPORT, OUT_OF_FOLD = "model.json", "weights.safetensors", "report.html", "out-of-fold.csv"
CHECKSUMS = "checksums"  # the array in WEIGHTS that has one for each training cell
READY = PACKAGE / "ready"


class Contents(NamedTuple):
    """What a model's four files hold."""

    settings: dict[str, Any]
    arrays: dict[str, np.ndarray]
    report: str
    out_of_fold: str


def save(folder: Path, contents: Contents) -> None:
    """Write a model. No file of an older one is replaced until all the new ones are written."""
    weights = safetensors.numpy.save(contents.arrays)
    settings = {"format": FORMAT, **contents.settings, "weights_sha256": hashlib.sha256(weights).hexdigest()}
    with ExitStack() as drafts:
        write_json(drafts.enter_context(atomic(folder / SETTINGS)), settings)
        drafts.enter_context(atomic(folder / WEIGHTS)).write_bytes(weights)
        for name, text in ((REPORT, contents.report), (OUT_OF_FOLD, contents.out_of_fold)):
            drafts.enter_context(atomic(folder / name)).write_bytes(text.encode("utf-8", "backslashreplace"))


def checksum_array(checksums: Iterable[str]) -> np.ndarray:
    """The cells' checksums as numbers, which take less room than text."""
    return np.unique([int(text, 16) for text in checksums]).astype(np.int64)


def find_folder(name_or_folder: str | Path) -> Path:
    """A model's folder. The text "ready" names the packaged model; a `Path` is always taken as it is."""
    folder = Path(name_or_folder).expanduser()
    if name_or_folder == "ready":
        if (folder / SETTINGS).is_file() and folder.resolve() != READY:
            raise CervixError(
                'There are two models called "ready": the one that comes with this package, and a folder '
                f"here. Write ./ready for yours, or {READY} for the package's."
            )
        folder = READY
    if not (folder / SETTINGS).is_file():
        raise CervixError(
            f"{folder} is not a model's folder: it has no {SETTINGS}. `cervix train` makes one."
        )
    return folder


class Assessment(NamedTuple):
    """What a model makes of a batch. Each array has a row for each cell."""

    probabilities: np.ndarray  # calibrated, with a column for each of the model's `classes`
    predictions: np.ndarray  # indices into `classes`; at an operating point, not always the likeliest
    distances: np.ndarray  # from the training cells
    fine_probabilities: np.ndarray  # a column for each of `fine_classes`, so perhaps none


class Model:
    """A saved model: an ensemble of networks, its calibration, and its rules for referral.

    Parameters
    ----------
    name_or_folder : str or Path
        A folder made by `train`, of this release or an earlier one; or the text "ready", for the model that
        comes with the package.
    device : str
        Where the networks compute.

    Attributes
    ----------
    classes : list of str
        The answers.
    fine_classes : list of str
        The classes that were merged into those, or an empty list. `outputs` has the answer of each.
    positive : int or None
        Of two classes, the index of the one whose recall is the sensitivity.
    threshold : float or None
        The probability of that class from which it is the answer. Without one, the likeliest class is.
    cell_size : float
        The side at which to cut marked cells from their fields, in micrometres.
    knows_training_cells : bool
        False for formats 1 to 3, whose `trained_on` can recognise no cell.

    Examples
    --------
    >>> model = Model("ready")
    >>> model.assess(model.batch([model.views(pixels, pixel_size=0.2)])).probabilities
    """

    def __init__(self, name_or_folder: str | Path, device: str = "cpu") -> None:
        self.folder, self.device = find_folder(name_or_folder), device
        try:
            settings = read_json(self.folder / SETTINGS)
            tensors = _checked_weights(self.folder, settings)
            self._read_answers(settings)
            self._read_referral(settings)
            self.members_by_view = self._assemble(settings["members"], tensors)
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError) as error:
            raise CervixError(f"{self.folder / SETTINGS} is damaged ({error!r:.300}).") from error
        self.knows_training_cells = CHECKSUMS in tensors
        self._checksums = set(tensors[CHECKSUMS].tolist() if self.knows_training_cells else ())

    def _read_answers(self, settings: dict[str, Any]) -> None:
        self.classes: list[str] = settings["classes"]
        self.outputs: list[int] = settings["outputs"]
        self.calibration = Calibration.from_json(settings["calibration"])
        count = len(self.classes)
        if set(self.outputs) != set(range(count)) or len(self.calibration.offsets) != count:
            raise ValueError("its classes, outputs and offsets do not match")

        self.fine_classes: list[str] = []
        if fine := settings.get("fine"):
            self.fine_classes = fine["classes"]
            self.fine_calibration = Calibration.from_json(fine["calibration"])
            if not len(self.fine_classes) == len(self.fine_calibration.offsets) == len(self.outputs):
                raise ValueError("its fine classes and outputs do not match")

        self.positive = positive_class(self.classes) if count == 2 else None
        self.operating_point, self.threshold = None, None
        if values := settings.get("operating_point"):
            point = self.operating_point = OperatingPoint(**values)
            if count != 2 or point.positive not in (0, 1) or not 0 <= point.threshold <= 1:
                raise ValueError("its operating point needs two classes, and a threshold between 0 and 1")
            self.positive, self.threshold = point.positive, point.threshold

    def _read_referral(self, settings: dict[str, Any]) -> None:
        source = settings["pixel_size"]["source"]
        if self.folder.resolve() == READY:
            source = "given"  # no user's microscope can be taken for the one that it was trained on
        self.scale = Scale(float(settings["pixel_size"]["micrometres"]), source)
        self.limits = Limits(**settings["limits"])
        if settings["format"] < 4:
            middle_of_range = (self.limits.smallest * self.limits.largest) ** 0.5
            self.cell_size = float(middle_of_range * self.scale.micrometres)
        else:
            self.cell_size = float(settings["cell_size"])
        if settings["format"] < 3:
            self.backing = backing_from_scores(settings["scores"], settings["training"]["cells"])
        else:
            self.backing = [Backing(**answer) for answer in settings["backing"]]
        if len(self.backing) != len(self.classes):
            raise ValueError("its classes and backing do not match")

    def _assemble(self, recipes: dict[str, Any], tensors: dict[str, Tensor]) -> list[list[Member]]:
        """The members, in a list for each picture of a cell that some of them see."""
        by_view: dict[Hashable, list[Member]] = {}
        for member, values in recipes.items():
            weights, heads = dict[str, Tensor](), dict[str, Tensor]()
            for full_name, tensor in tensors.items():
                owner, _, name = full_name.partition("/")
                if owner == member:
                    part = heads if name.startswith(("svm.", "shape.")) else weights
                    part[name] = tensor.to(self.device)
            recipe = Recipe.from_json(values)
            classifier = assemble(recipe, len(self.outputs), in_float32(weights))
            view = recipe.window, recipe.size, recipe.crop
            by_view.setdefault(view, []).append(Member(classifier, heads))
        if not by_view:
            raise ValueError("it has no members")
        return list(by_view.values())

    def twin(self) -> "Model":
        """The same model for another thread: it shares the weights, and has layers of its own.

        Features are read through a hook on a layer, which would also catch those of any other thread.
        """
        shared: dict[int, Tensor] = {}
        for members in self.members_by_view:
            for member in members:
                tensors = [*member.classifier.parameters(), *member.heads.values()]
                shared |= {id(tensor): tensor for tensor in tensors}
        twin = copy.copy(self)
        twin.members_by_view = copy.deepcopy(self.members_by_view, memo=shared)
        return twin

    @cached_property
    def out_of_fold(self) -> pd.DataFrame | None:
        """What cross-validation said of each training cell, or None if the folder does not hold that."""
        path = self.folder / OUT_OF_FOLD
        return out_of_fold.read(path) if path.is_file() else None

    def trained_on(self, pixels: np.ndarray) -> bool:
        """Whether a cell is, pixel for pixel, one that trained the model. See `knows_training_cells`."""
        return int(checksum(pixels), 16) in self._checksums

    @property
    def view_recipes(self) -> list[Recipe]:
        """For each view, a recipe that says how to make it."""
        return [members[0].classifier.recipe for members in self.members_by_view]

    def views(self, pixels: np.ndarray, pixel_size: float, centred: bool = False) -> list[np.ndarray]:
        """The pictures of a cell that the members see. A `centred` cell was cut around its nucleus."""
        return [recipe.view(pixels, pixel_size, centred=centred) for recipe in self.view_recipes]

    def batch(self, cells: list[list[np.ndarray]]) -> list[Tensor]:
        """From several cells' `views`, a tensor for each view: cells × RGB × size × size, in bytes."""
        stacks = [np.stack(pictures) for pictures in zip(*cells, strict=True)]
        batches = [torch.from_numpy(stack).permute(0, 3, 1, 2) for stack in stacks]
        return [batch.contiguous().to(self.device) for batch in batches]  # Apple's GPUs need this layout

    def assess(self, batch: list[Tensor]) -> Assessment:
        """Each cell's calibrated probabilities, its answer, and its distance from the training cells."""
        logits, distances = [], []
        for members, images in zip(self.members_by_view, batch, strict=True):
            for member in members:
                member_logits, member_distances = member.assess(member.features(images))
                logits.append(member_logits)
                distances.append(member_distances)
        mean_logits = ensemble_logits(logits)
        probabilities = self.calibration.probabilities(merge_classes(mean_logits, self.outputs))
        fine = np.empty((len(probabilities), 0))
        if self.fine_classes:
            fine = self.fine_calibration.share_out(probabilities, mean_logits, self.outputs)
        predictions = answers(probabilities, self.operating_point)
        return Assessment(probabilities, predictions, np.mean(distances, axis=0), fine)


def _checked_weights(folder: Path, settings: dict[str, Any]) -> dict[str, Tensor]:
    if settings["format"] not in range(1, FORMAT + 1):
        raise CervixError(
            f"{folder} has format {settings['format']}; this release reads up to {FORMAT}. Upgrade it."
        )
    weights = (folder / WEIGHTS).read_bytes()
    if hashlib.sha256(weights).hexdigest() != settings["weights_sha256"]:
        raise CervixError(f"{folder / WEIGHTS} is damaged, or is another model's: its checksum is wrong.")
    return safetensors.torch.load(weights)


def merge(logits: Tensor, outputs: list[int]) -> Tensor:
    """`merge_classes` in torch, for Grad-CAM, which needs the gradient of a class's score."""
    columns = [np.flatnonzero(np.equal(outputs, label)).tolist() for label in range(max(outputs) + 1)]
    return torch.stack([logits[:, of_class].logsumexp(dim=1) for of_class in columns], dim=1)
