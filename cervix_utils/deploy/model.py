"""A model folder: how it is written and opened, and how it scores images. docs/models.md gives the format."""

import hashlib
from collections.abc import Hashable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor, nn

from cervix_utils.deploy.referral import Limits
from cervix_utils.errors import CervixError
from cervix_utils.files import atomic, read_json, write_json
from cervix_utils.training.models import assemble
from cervix_utils.training.recipes import Recipe

FORMAT = 2  # format 1 is the special case in which all members see one picture
SETTINGS, WEIGHTS, REPORT = "model.json", "weights.safetensors", "report.html"


def save(folder: Path, settings: dict[str, Any], arrays: dict[str, np.ndarray], report: str) -> None:
    """No file of an older model is replaced until all three new ones are written."""
    weights = safetensors.numpy.save(arrays)
    settings = {"format": FORMAT, **settings, "weights_sha256": hashlib.sha256(weights).hexdigest()}
    with ExitStack() as drafts:
        write_json(drafts.enter_context(atomic(folder / SETTINGS)), settings)
        drafts.enter_context(atomic(folder / WEIGHTS)).write_bytes(weights)
        drafts.enter_context(atomic(folder / REPORT)).write_text(report, "utf-8", "backslashreplace")


class Member(nn.Module):
    """One network of a model, with what was fitted to its features."""

    def __init__(self, recipe: Recipe, outputs: list[int], tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.heads = {
            name: tensors.pop(name) for name in list(tensors) if name.startswith(("svm.", "shape."))
        }
        self.classifier, self.outputs = assemble(recipe, len(outputs), tensors), outputs

    @property
    def network(self) -> nn.Module:
        return self.classifier.network

    def scores(self, features: Tensor) -> Tensor:
        return (
            svm_scores(features, self.heads)
            if "svm.weights" in self.heads
            else self.classifier.head(features)
        )

    def forward(self, images: Tensor) -> Tensor:
        """For Grad-CAM: each class's score, from the images as they are."""
        return merge(self.scores(self.classifier.features(images, views=1)), self.outputs)


class Model:
    """Computes in float32, so that an answer is the same in any batch and on any machine."""

    def __init__(self, folder: Path, device: str = "cpu") -> None:
        if not (folder / SETTINGS).is_file():
            raise CervixError(
                f"{folder} is not a model's folder: it has no {SETTINGS}. `cervix train` makes one."
            )
        try:
            self._open(read_json(folder / SETTINGS), folder, device)
        except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
            raise CervixError(f"{folder / SETTINGS} is damaged ({error!r:.300}).") from error

    def _open(self, settings: dict[str, Any], folder: Path, device: str) -> None:
        if settings["format"] not in range(1, FORMAT + 1):
            raise CervixError(
                f"{folder} has format {settings['format']}; this release reads up to {FORMAT}. Upgrade it."
            )
        weights = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != settings["weights_sha256"]:
            raise CervixError(f"{folder / WEIGHTS} is damaged, or is another model's: its checksum is wrong.")
        self.classes: list[str] = settings["classes"]
        self.outputs: list[int] = settings["outputs"]
        self.limits, self.slope = Limits(**settings["limits"]), float(settings["calibration"]["slope"])
        self.offsets = torch.tensor(settings["calibration"]["offsets"], device=device)
        if not set(self.outputs) == set(range(len(self.classes))) == set(range(len(self.offsets))):
            raise ValueError("its classes, outputs and offsets do not match")
        self.pixel_size = float(settings["pixel_size"]["micrometres"])
        self.scale_source: str = settings["pixel_size"]["source"]
        tensors = safetensors.torch.load(weights)
        by_view: dict[Hashable, list[Member]] = {}
        for member, values in settings["members"].items():
            prefix = f"{member}/"
            own = {
                name.removeprefix(prefix): t.to(device)
                for name, t in tensors.items()
                if name.startswith(prefix)
            }
            recipe = Recipe.from_json(values)
            view = recipe.window, recipe.size, recipe.crop
            by_view.setdefault(view, []).append(Member(recipe, self.outputs, own))
        if not by_view:
            raise ValueError("it has no members")
        self.teams = list(by_view.values())  # the members of a team see the same picture

    def views(self, pixels: np.ndarray, pixel_size: float) -> list[np.ndarray]:
        """A cell as each team sees it."""
        return [team[0].classifier.recipe.view(pixels, pixel_size) for team in self.teams]

    def scale_for(self, pixel_size: float | None) -> float:
        """The pixel size at which to read new images."""
        check_pixel_size(pixel_size)
        if pixel_size is None and self.scale_source == "given":
            raise CervixError(
                f"This model was trained with --pixel-size {self.pixel_size:g}, "
                "so it needs that of these images too."
            )
        if pixel_size is not None and self.scale_source == "assumed":
            raise CervixError(
                "This model was trained without --pixel-size, so it can only read images at its training "
                "cells' magnification. Leave the option out, or train again with it."
            )
        return pixel_size or self.pixel_size

    @torch.inference_mode()
    def assess(self, views: list[Tensor]) -> tuple[np.ndarray, np.ndarray]:
        """From each team's images, in bytes: the probabilities, and the distance from the training cells."""
        found = [
            (member, member.classifier.features(images / 255))
            for team, images in zip(self.teams, views, strict=True)
            for member in team
        ]
        scores = torch.stack([member.scores(features) for member, features in found]).mean(dim=0)
        distance = torch.stack([distances(features, member.heads) for member, features in found]).mean(dim=0)
        probabilities = (self.slope * merge(scores, self.outputs) + self.offsets).softmax(dim=1)
        return probabilities.cpu().numpy(), distance.cpu().numpy()


def check_pixel_size(pixel_size: float | None) -> None:
    if pixel_size is not None and not 0.01 <= pixel_size <= 5:
        raise CervixError(
            f"--pixel-size is in micrometres, from 0.01 to 5 (Herlev's is 0.201), not {pixel_size:g}."
        )


def merge(logits: Tensor, outputs: list[int]) -> Tensor:
    """Logits for classes that each sum some of the network's outputs: output i is of class `outputs[i]`."""
    members = [[i for i, own in enumerate(outputs) if own == label] for label in range(max(outputs) + 1)]
    return torch.stack([logits[:, columns].logsumexp(dim=1) for columns in members], dim=1)


def distances(features: Tensor, heads: dict[str, Tensor]) -> Tensor:
    """The Mahalanobis distance to the nearest class, scaled so that a training cell's is about 1."""
    points = features @ heads["shape.axes"]
    return (points[:, None] - heads["shape.centres"]).norm(dim=2).amin(dim=1)


def svm_scores(features: Tensor, heads: dict[str, Tensor]) -> Tensor:
    """Each class's narrowest margin against another. It is positive for a class that wins every pair."""
    chosen = (features[:, heads["svm.columns"]] - heads["svm.mean"]) / heads["svm.scale"]
    margins = (chosen @ heads["svm.support"].T) ** heads["svm.degree"] @ heads["svm.weights"]
    margins = margins + heads["svm.intercepts"]
    classes = 1 + int((2 * margins.shape[1]) ** 0.5)
    first, second = torch.triu_indices(classes, classes, 1)
    against = margins.new_full((len(margins), classes, classes), torch.inf)
    against[:, first, second], against[:, second, first] = margins, -margins
    return against.amin(dim=2)
