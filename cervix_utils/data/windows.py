"""A cell at a fixed scale, so that a model can see how large its nucleus is. Lengths are in micrometres."""

from dataclasses import asdict, dataclass, fields
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from cervix_utils.errors import CervixError

MARGIN = 1.5  # a stored window is this much wider than the model's, to leave room for turning it
BORDERS = ("own", "only", "random")


@dataclass(frozen=True)
class Window:
    """A square picture of a cell at a fixed scale. What lies outside the crop gets its mean colour.

    Parameters
    ----------
    width : float
        The micrometres that would fill the picture at its central scale.
    on_nucleus : bool
        Centre the window on the nucleus, and not on the crop.
    periphery : float
        The scale shrinks outwards, to 1 / (1 + periphery) at the edge, so that more of the cell fits.
    border : {"own", "only", "random"}
        The last two are controls for what the crop's outline gives away. "only" shows nothing else, and
        "random" cuts every cell to a rectangle with sides drawn from `random_sides`.
    search_pixel_size, blur, centre_spread, darkness : float
        How the nucleus is found: see `find_nucleus`.

    Examples
    --------
    >>> picture = Window(20, on_nucleus=True).cut(herlev.image(0), pixel_size=0.201, size=96)
    """

    width: float
    on_nucleus: bool = False
    periphery: float = 0.0
    border: str = "own"
    random_sides: tuple[float, ...] = (10.0, 20.0)  # about the range of Herlev's smallest classes
    search_pixel_size: float = 0.8
    blur: float = 2.0
    centre_spread: float = 0.8
    darkness: float = 0.75

    def __post_init__(self) -> None:
        if not (self.width > 0 and self.periphery >= 0 and self.border in BORDERS):
            raise CervixError(
                f"{self} needs a width over 0, no negative periphery, and a border in {BORDERS}."
            )
        if not (min(self.search_pixel_size, self.blur, self.centre_spread) > 0 and 0 < self.darkness <= 1):
            raise CervixError(f"{self} needs lengths over 0, and a darkness over 0 and up to 1.")
        for item in fields(self):  # 20 and 20.0 must give one key
            if item.type is float:
                object.__setattr__(self, item.name, float(getattr(self, item.name)))
        object.__setattr__(self, "random_sides", tuple(map(float, self.random_sides)))

    def describe(self) -> dict[str, Any]:
        """All that defines the window's pixels."""
        return asdict(self) | {"margin": MARGIN}

    def cut(
        self, pixels: np.ndarray, pixel_size: float, size: int, margin: bool = False, centred: bool = False
    ) -> np.ndarray:
        """The window in `size` pixels; with `margin`, in the middle of a larger picture.

        A `centred` crop was cut around a mark on its nucleus, which therefore need not be looked for.
        """
        import cv2

        shrink = int(self.width / size / pixel_size / 1.5)
        if shrink > 1:  # sampling a much finer image would skip pixels
            pixels = np.asarray(Image.fromarray(pixels).reduce(shrink))
            pixel_size = pixel_size * shrink
        centre = np.array(pixels.shape[:2]) / 2
        if self.on_nucleus and not centred:
            centre = self.find_nucleus(pixels, pixel_size)
        if self.border == "random":
            random = np.random.RandomState(int(pixels.sum()) % 2**32)  # the same for a cell every time
            shortest, longest = self.random_sides
            sides = random.uniform(shortest, longest, size=2) / pixel_size
            pixels, centre = _around(pixels, centre, reach=sides / 2)
        fill = cv2.mean(pixels)[:3]
        if self.border == "only":
            pixels = np.full_like(pixels, 255)
            fill = (0, 0, 0)

        side = round(size * MARGIN) if margin else size
        offsets = sample_offsets(side, size, self.periphery) * np.float32(self.width / pixel_size)
        pixels, centre = _around(pixels, centre, reach=offsets[0, -1, -1] + 2)
        y, x = offsets + (centre - 0.5).astype(np.float32)[:, None, None]
        doubled = cv2.remap(pixels, x, y, cv2.INTER_LINEAR, borderValue=fill)
        return cv2.resize(doubled, (side, side), interpolation=cv2.INTER_AREA)

    def find_nucleus(self, pixels: np.ndarray, pixel_size: float) -> np.ndarray:
        """The row and column of the darkest blob near the crop's middle. Nothing here is learnt.

        The crop is shrunk to `search_pixel_size`, and `blur` smooths away what is darker than a nucleus but
        smaller. A bell of width `centre_spread` favours the middle. The blob is all that hangs together with
        the darkest point and has at least the share `darkness` of its darkness.
        """
        import cv2

        shrink = max(1, round(self.search_pixel_size / pixel_size))
        grey = np.asarray(Image.fromarray(pixels).reduce(shrink).convert("F"))
        sigma = self.blur / (pixel_size * shrink)
        smooth = cv2.GaussianBlur(grey, (0, 0), sigma, borderType=cv2.BORDER_REPLICATE)
        y, x = ((np.arange(length) + 0.5) / length * 2 - 1 for length in grey.shape)  # from -1 to 1
        nearness = np.exp(-(y[:, None] ** 2 + x**2) / (2 * self.centre_spread**2))
        darkness = (smooth.max() - smooth) * nearness
        is_dark = darkness >= self.darkness * darkness.max()
        _, blobs = cv2.connectedComponents(is_dark.astype(np.uint8), connectivity=4)
        nucleus = blobs == blobs.flat[darkness.argmax()]
        return (np.argwhere(nucleus).mean(axis=0) + 0.5) * shrink


@cache
def sample_offsets(side: int, size: int, periphery: float) -> np.ndarray:
    """From the centre to 2 × 2 samples for each pixel, down and across, as shares of the window's width."""
    steps = (np.arange(2 * side) + 0.5 - side) / size
    grid = np.array(np.meshgrid(steps, steps, indexing="ij"))
    squared_radius = (grid**2).sum(axis=0)
    return (grid / 2 * (1 + periphery * squared_radius)).astype(np.float32)


def _around(pixels: np.ndarray, centre: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of an image within reach of a point, and where the point lies in that part."""
    first = np.maximum(0, centre - reach).astype(int)
    last = np.ceil(centre + reach).astype(int)
    return pixels[first[0] : last[0], first[1] : last[1]], centre - first
