"""A cell at a fixed scale, so that a model can see how large its nucleus is. Lengths are in micrometres."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image

from cervix_utils.errors import CervixError

MARGIN = 1.5  # a stored window is this much wider than the model's, to leave room for turning it
BORDERS = ("own", "only", "random")
FINEST = 0.8  # the pixel size at which the nucleus is looked for
BLUR = 2.0  # smooths away what is darker than a nucleus, but smaller
RANDOM_SIDES = (10.0, 20.0)  # about the range of Herlev's smallest classes


@dataclass(frozen=True)
class Window:
    """`width` micrometres would fill the picture at its central scale. Outside the crop is its mean colour.

    With `periphery`, the scale shrinks outwards, to 1 / (1 + periphery) at the edge, so that more of the
    cell fits around the nucleus. Two kinds of `border` are controls for what the crop's outline gives away:
    "only" shows nothing else, and "random" cuts every cell to a small rectangle of a random size.
    """

    width: float
    on_nucleus: bool = False
    periphery: float = 0.0
    border: str = "own"

    def __post_init__(self) -> None:
        if not (self.width > 0 and self.periphery >= 0 and self.border in BORDERS):
            raise CervixError(
                f"{self} needs a width over 0, no negative periphery, and a border in {BORDERS}."
            )
        for name in ("width", "periphery"):  # 20 and 20.0 must give one key
            object.__setattr__(self, name, float(getattr(self, name)))

    def cut(self, pixels: np.ndarray, pixel_size: float, size: int, margin: bool = False) -> np.ndarray:
        """The window in `size` pixels; with `margin`, in the middle of a larger picture."""
        import cv2

        if (factor := int(self.width / size / pixel_size / 1.5)) > 1:  # or sampling would skip pixels
            pixels, pixel_size = np.asarray(Image.fromarray(pixels).reduce(factor)), pixel_size * factor
        centre = find_nucleus(pixels, pixel_size) if self.on_nucleus else np.array(pixels.shape[:2]) / 2
        if self.border == "random":
            sides = np.random.RandomState(int(pixels.sum()) % 2**32).uniform(*RANDOM_SIDES, 2) / pixel_size
            pixels, centre = _around(pixels, centre, sides / 2)
        fill = cv2.mean(pixels)[:3]
        if self.border == "only":
            pixels, fill = np.full_like(pixels, 255), (0, 0, 0)
        side = round(size * MARGIN) if margin else size
        offsets = _offsets(side, size, self.periphery) * np.float32(self.width / pixel_size)
        pixels, centre = _around(pixels, centre, offsets[0, -1, -1] + 2)
        y, x = offsets + (centre - 0.5).astype(np.float32)[:, None, None]
        doubled = cv2.remap(pixels, x, y, cv2.INTER_LINEAR, borderValue=fill)
        return cv2.resize(doubled, (side, side), interpolation=cv2.INTER_AREA)


def find_nucleus(pixels: np.ndarray, pixel_size: float) -> np.ndarray:
    """The row and column of the darkest blob, with a leaning to the crop's middle. Nothing here is learnt."""
    import cv2

    factor = max(1, round(FINEST / pixel_size))
    grey = np.asarray(Image.fromarray(pixels).reduce(factor).convert("F"))
    smooth = cv2.GaussianBlur(grey, (0, 0), BLUR / (pixel_size * factor), borderType=cv2.BORDER_REPLICATE)
    y, x = ((np.arange(length) + 0.5) / length * 2 - 1 for length in grey.shape)
    darkness = (smooth.max() - smooth) * np.exp(-(y[:, None] ** 2 + x**2) / (2 * 0.8**2))
    _, blobs = cv2.connectedComponents((darkness >= 0.75 * darkness.max()).astype(np.uint8), connectivity=4)
    return (np.argwhere(blobs == blobs.flat[darkness.argmax()]).mean(axis=0) + 0.5) * factor


@cache
def _offsets(side: int, size: int, periphery: float) -> np.ndarray:
    """From the centre to 2 × 2 samples for each pixel, down and across, as shares of the window's width."""
    steps = (np.arange(2 * side) + 0.5 - side) / size
    grid = np.array(np.meshgrid(steps, steps, indexing="ij"))
    return (grid / 2 * (1 + periphery * (grid**2).sum(axis=0))).astype(np.float32)


def _around(pixels: np.ndarray, centre: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of an image within reach of a point, and where the point lies in that part."""
    first, last = np.maximum(0, centre - reach).astype(int), np.ceil(centre + reach).astype(int)
    return pixels[first[0] : last[0], first[1] : last[1]], centre - first
