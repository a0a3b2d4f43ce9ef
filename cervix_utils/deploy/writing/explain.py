"""Grad-CAM overlays for predictions, fields with their answers, and pages to browse them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image
from torch import Tensor, nn

from cervix_utils.data.finding import OVERLAY_NAME
from cervix_utils.deploy.marked_fields import Field
from cervix_utils.deploy.member import Member
from cervix_utils.deploy.model import Model, merge
from cervix_utils.deploy.writing.field_picture import draw_field
from cervix_utils.deploy.writing.pages import render
from cervix_utils.experiments.gradcam import activation_maps

SIDE, PER_PAGE = 224, 500


class Overlay(NamedTuple):
    """The file of one cell's picture, with its row."""

    confidence: float
    name: str
    answer: dict[str, Any]


class Explainer:
    """Writes an overlay for each answer that is added and, at the end, the pages that show them."""

    def __init__(self, model: Model, folder: Path) -> None:
        self.model, self.folder = model, folder
        self.overlays: list[Overlay] = []
        self.fields: dict[str, str] = {}  # the field that each picture shows
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.iterdir():  # of an earlier command, which `predict` was told to overwrite
            if OVERLAY_NAME.fullmatch(old.name) or re.fullmatch(r"index\.html|page-\d+\.html", old.name):
                old.unlink()

    def add(self, batch: list[Tensor], answers: list[dict[str, Any]]) -> None:
        """An overlay has a row for each picture that the model sees."""
        classes = np.array([self.model.classes.index(answer["prediction"]) for answer in answers])
        rows_by_view = []
        for members, images in zip(self.model.members_by_view, batch, strict=True):
            scorers = [_ClassScores(member, self.model.outputs) for member in members]
            maps = [activation_maps(scorer, images, classes=classes)[0] for scorer in scorers]
            rows_by_view.append(_beside_their_maps(images, np.mean(maps, axis=0)))
        for answer, *rows in zip(answers, *rows_by_view, strict=True):
            name = f"overlay-{len(self.overlays) + 1:06}.png"
            Image.fromarray(np.vstack(rows)).save(self.folder / name, compress_level=1)
            self.overlays.append(Overlay(answer["confidence"], name, answer))

    def add_field(self, field: Field) -> None:
        """Draw a field whose cells all have their answers."""
        name = f"overlay-field-{len(self.fields) + 1:06}.jpg"
        picture = draw_field(field.pixels, field.rows, self.model.classes, field.pixel_size)
        picture.save(self.folder / name, quality=90, subsampling=0)
        self.fields[name] = field.rows[0]["file"]

    def finish(self) -> None:
        """Write the pages, with the least sure answers first."""
        self.overlays.sort(key=lambda overlay: (overlay.confidence, overlay.name))
        starts = range(0, max(1, len(self.overlays)), PER_PAGE)
        pages = ["index.html", *(f"page-{number}.html" for number in range(2, len(starts) + 1))]
        rows = len(self.model.members_by_view)
        for page, start in zip(pages, starts, strict=True):
            overlays = self.overlays[start : start + PER_PAGE]
            fields = {} if start else self.fields
            text = render("explain", fields=fields, overlays=overlays, rows=rows, pages=pages, this=page)
            (self.folder / page).write_text(text, "utf-8")


class _ClassScores(nn.Module):
    """A member's score for each of the model's classes, as the module that Grad-CAM takes."""

    def __init__(self, member: Member, outputs: list[int]) -> None:
        super().__init__()
        self.member, self.network, self.outputs = member, member.classifier.network, outputs
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        features = self.member.classifier.features(images, views=1)
        return merge(self.member.logits(features), self.outputs)


def _beside_their_maps(images: Tensor, maps: np.ndarray) -> Iterator[np.ndarray]:
    for pixels, heat in zip(images.permute(0, 2, 3, 1).cpu().numpy(), maps, strict=True):
        colours = colormaps["inferno"](heat, bytes=True)[..., :3]
        overlay = (0.5 * pixels + 0.5 * colours).astype(np.uint8)
        pair = Image.fromarray(np.hstack([pixels, overlay]))
        yield np.asarray(pair.resize((2 * SIDE, SIDE), Image.Resampling.BICUBIC))
