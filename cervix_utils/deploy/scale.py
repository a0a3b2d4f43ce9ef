"""The pixel size at which a model reads a new image. Pixel sizes are in micrometres."""

import math
from dataclasses import dataclass

from cervix_utils.data.images import MICROSCOPE_PIXELS
from cervix_utils.errors import CervixError

SMALLEST, LARGEST = MICROSCOPE_PIXELS
TOLERANCE = 0.1  # two pixel sizes agree if they differ by no more than this share


@dataclass(frozen=True)
class Scale:
    """The training cells' pixel size, and how it was learnt: "given", "stated", "known" or "assumed"."""

    micrometres: float
    source: str

    def check_option(self, given: float | None) -> None:
        """Refuse a --pixel-size that this model cannot use."""
        check_pixel_size(given)
        if given is not None and self.source == "assumed":
            raise CervixError(
                "This model was trained without --pixel-size, so it can only read images at its training "
                "cells' magnification. Leave the option out, or train again with it."
            )

    def of_image(self, name: str, stated: float | None, given: float | None) -> tuple[float, str]:
        """The pixel size to read an image at and, if that is in doubt, the reason to refer the image.

        `stated` is what the file says, and `given` what the user says.
        """
        if stated and given and not _agree(stated, given):
            return given, (
                f"unfamiliar: its file states pixels of {stated:.3g} µm, but --pixel-size is {given:g} "
                "(if the file is wrong, add --ignore-stated-size)"
            )
        if self.source == "assumed":
            if stated and not _agree(stated, self.micrometres):
                return self.micrometres, (
                    f"unfamiliar: its file states pixels of {stated:.3g} µm, and the model does not know "
                    "its training cells' (train it with --pixel-size, or add --ignore-stated-size)"
                )
            return self.micrometres, ""
        if self.source == "given" and not (stated or given):
            raise CervixError(
                f"This model was trained with --pixel-size {self.micrometres:g}, so it needs that of these "
                f"images too, and {name} states none. Add --pixel-size."
            )
        return given or stated or self.micrometres, ""


def _agree(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=TOLERANCE)


def check_pixel_size(pixel_size: float | None) -> None:
    """Refuse a --pixel-size that is no microscope's."""
    if pixel_size is not None and not SMALLEST <= pixel_size <= LARGEST:
        raise CervixError(
            f"--pixel-size is in micrometres, from {SMALLEST} to {LARGEST:g} (Herlev's is 0.201), "
            f"not {pixel_size:g}."
        )
