"""From an image to its row: the prediction, the decision, and the reason for it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from cervix_utils.data.fields import LARGEST_CELL
from cervix_utils.data.images import Decoded
from cervix_utils.data.marks import HOW_TO_MARK
from cervix_utils.data.screening import BUSY, ImageStatistics
from cervix_utils.deploy.member import BATCH
from cervix_utils.deploy.model import Model
from cervix_utils.deploy.referral import MIN_CONFIDENCE, NO_CELL, Limits, unsure
from cervix_utils.deploy.threads import through_model
from cervix_utils.errors import CervixError

Row = dict[str, Any]


class Prepared(NamedTuple):
    """An image that may be a cell, ready for the networks."""

    views: list[np.ndarray]
    statistics: ImageStatistics
    limits: Limits  # those that hold for it
    scale_doubt: str  # the reason to refer it, if its pixel size is in doubt


Entry = tuple[Row, Prepared | None]  # a row is complete if it comes with no cell


class Options(NamedTuple):
    """The options of `predict` that bear on an answer."""

    pixel_size: float | None = None
    ignore_stated_size: bool = False
    min_confidence: float = MIN_CONFIDENCE


@dataclass(frozen=True)
class Answerer:
    """A model, with the options of one call to `predict` or `evaluate`."""

    model: Model
    options: Options

    def __post_init__(self) -> None:
        if not 0 <= self.options.min_confidence <= 1:
            raise CervixError(f"--min-confidence is between 0 and 1, not {self.options.min_confidence}.")
        self.model.scale.check_option(self.options.pixel_size)

    @cached_property
    def probability_columns(self) -> list[str]:
        """One for each class, then for each fine class. If that has a class's name, it gets `p_fine_`."""
        columns = [f"p_{name}" for name in self.model.classes]
        for name in self.model.fine_classes:
            while f"p_{name}" in columns:
                name = f"fine_{name}"
            columns.append(f"p_{name}")
        return columns

    @property
    def columns(self) -> list[str]:
        """The keys of a row, in order."""
        return ["file", "prediction", "confidence", "decision", "reason", *self.probability_columns]

    def answer(self, cells: Iterable[tuple[str, Decoded, bool]]) -> Iterator[Row]:
        """A row for each cell, in order.

        Parameters
        ----------
        cells : iterable of (str, Decoded, bool)
            Each cell's name, its image, and whether it was cut around a mark on its nucleus.
        """

        def rows_of(model: Model, batch: list[Entry]) -> list[Row]:
            self.complete(model, batch)
            return [row for row, _ in batch]

        entries = (self.prepare(*cell) for cell in cells)
        for rows in through_model(rows_of, self.model, batches(entries)):
            yield from rows

    def unreadable(self, name: str, cause: Exception) -> Entry:
        """The row of a file that will not open, or of a mark that is on no cell."""
        return self._row(name) | {"decision": "unreadable", "reason": str(cause)}, None

    def scale_of(self, name: str, image: Decoded) -> tuple[float, str]:
        """The pixel size to read an image at and, if that is in doubt, the reason to refer it."""
        stated = None if self.options.ignore_stated_size else image.pixel_size
        return self.model.scale.of_image(name, stated, self.options.pixel_size)

    def prepare(self, name: str, image: Decoded, centred: bool = False) -> Entry:
        """An image's row and its views. The row is complete, with no prediction, if the image is no cell."""
        model = self.model
        pixel_size, scale_doubt = self.scale_of(name, image)
        if not centred and not any(recipe.window for recipe in model.view_recipes):
            scale_doubt = ""  # a crop that is stretched to a square looks the same at any magnification
        statistics = ImageStatistics.of(image.pixels, zoom=model.scale.micrometres / pixel_size)
        limits = self._limits(centred)
        if reason := limits.no_cell(statistics):
            if reason == NO_CELL["field"]:
                reason += f"; {HOW_TO_MARK}"
            return self._row(name) | {"decision": "refer", "reason": reason}, None
        views = model.views(image.pixels, pixel_size, centred)
        return self._row(name), Prepared(views, statistics, limits, scale_doubt)

    def complete(self, model: Model, entries: Sequence[Entry]) -> list[Tensor]:
        """Fill in the rows of the prepared cells, and return the batch that the networks saw, if any.

        `model` is this one's, or the twin of it that belongs to the calling thread.
        """
        waiting = [(row, cell) for row, cell in entries if cell]
        if not waiting:
            return []
        batch = model.batch([cell.views for _, cell in waiting])
        assessment = model.assess(batch)
        probabilities = np.hstack([assessment.probabilities, assessment.fine_probabilities]).round(5)
        for position, (row, cell) in enumerate(waiting):
            answer = int(assessment.predictions[position])
            confidence = float(probabilities[position, answer])
            reason = (
                cell.scale_doubt
                or cell.limits.unfamiliar(cell.statistics, assessment.distances[position])
                or unsure(model.backing[answer], confidence, self.options.min_confidence)
            )
            row |= {"prediction": model.classes[answer], "confidence": confidence}
            row |= {"decision": "refer" if reason else "accept", "reason": reason}
            row |= zip(self.probability_columns, probabilities[position].tolist(), strict=True)
        return batch

    def _row(self, name: str) -> Row:
        return dict.fromkeys(self.columns) | {"file": name}

    @property
    def _was_trained_on_squares(self) -> bool:
        """Whether all training cells had one size in micrometres. `Limits` allow half to twice that."""
        limits, scale = self.model.limits, self.model.scale
        return scale.source != "assumed" and math.isclose(limits.largest, 4 * limits.smallest, rel_tol=0.05)

    def _limits(self, centred: bool) -> Limits:
        """The size and the crowding of a square around a mark say nothing of a crop's, nor the reverse."""
        limits = self.model.limits
        if centred:
            return replace(limits, smallest=0, largest=math.inf, grain=math.inf)
        if self._was_trained_on_squares:
            largest = LARGEST_CELL / self.model.scale.micrometres
            return replace(limits, smallest=0, largest=largest, grain=max(limits.grain, BUSY))
        return limits


def batches[Item](items: Iterable[Item]) -> Iterator[list[Item]]:
    """As many at a time as the networks take."""
    return map(list, itertools.batched(items, BATCH))
