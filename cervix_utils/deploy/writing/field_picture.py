"""Draw a whole field, with a ring around each cell in the colour of its answer."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cervix_utils.deploy.writing.colours import GREY, Colour, class_colours

WIDTH = 1400  # pixels, as are the other lengths
RING_RADIUS = 8.0  # but this one is in micrometres: a little more than a large nucleus
SMOOTHING = 4  # rings are drawn this many times too large, as Pillow does not smooth their edges
DASHES = 8
TEXT_SIZE, KEY_RADIUS, KEY_LINE, MARGIN = 26, 14, 50, 16


def draw_field(
    pixels: np.ndarray, rows: Iterable[Mapping[str, Any]], classes: Sequence[str], pixel_size: float
) -> Image.Image:
    """A field with its answers, above a key. The ring of a referred cell is dashed.

    Parameters
    ----------
    pixels : ndarray
        The field: height × width × RGB bytes.
    rows : iterable of dict
        What `predict` says of its cells: `x`, `y`, `prediction` and `decision`.
    classes : sequence of str
        The model's, in its order, which fixes their colours.
    pixel_size : float
        In micrometres.

    Examples
    --------
    >>> rows = predict("ready", "field.png", marks="marks.csv", pixel_size=0.23).to_dict("records")
    >>> pixels = np.asarray(Image.open("field.png"))
    >>> draw_field(pixels, rows, ["normal", "abnormal"], 0.23).save("answers.jpg")
    """
    height, width = pixels.shape[:2]
    zoom = WIDTH / max(width, height)
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    field = Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS, reducing_gap=3)
    radius = round(np.clip(RING_RADIUS / pixel_size * zoom, 6, 80))
    colours = class_colours(classes)
    cells = [row for row in rows if row["decision"] != "unreadable"]
    for cell in cells:
        ring = _ring(colours.get(cell["prediction"], GREY), radius, cell["decision"] == "refer")
        _paste_at(field, ring, cell["x"] * zoom, cell["y"] * zoom)

    counts = Counter(cell["prediction"] for cell in cells)
    referred = sum(cell["decision"] == "refer" for cell in cells)
    entries = [(f"{name} ({counts[name]})", colours[name], False) for name in classes if counts[name]]
    entries.append((f"dashed: referred to a person ({referred} of {len(cells)})", GREY, True))
    key = _key(entries)
    picture = Image.new("RGB", (WIDTH, field.height + key.height), "white")
    picture.paste(field, ((WIDTH - field.width) // 2, 0))
    picture.paste(key, (0, field.height))
    return picture


@cache
def _ring(colour: Colour, radius: int, dashed: bool) -> Image.Image:
    """It has a white rim, so that it shows against any stain."""
    line = SMOOTHING * max(3, round(radius / 6))
    rim = line // 3
    side = 2 * SMOOTHING * (radius + 4)
    ring = Image.new("RGBA", (side, side), (255, 255, 255, 0))
    pen = ImageDraw.Draw(ring)
    pen.ellipse((0, 0, side - 1, side - 1), outline=(255, 255, 255, 235), width=line + 2 * rim)
    box = (rim, rim, side - 1 - rim, side - 1 - rim)
    if dashed:
        for start in range(0, 360, 360 // DASHES):
            pen.arc(box, start, start + 0.55 * 360 / DASHES, fill=colour, width=line)
    else:
        pen.ellipse(box, outline=colour, width=line)
    return ring.reduce(SMOOTHING)


def _paste_at(picture: Image.Image, ring: Image.Image, x: float, y: float) -> None:
    picture.paste(ring, (round(x - ring.width / 2), round(y - ring.height / 2)), mask=ring)


def _key(entries: list[tuple[str, Colour, bool]]) -> Image.Image:
    """A ring and its meaning for each entry, in as many lines as they need."""
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), TEXT_SIZE)
    key = Image.new("RGB", (WIDTH, KEY_LINE * len(entries) + MARGIN), "white")
    pen = ImageDraw.Draw(key)
    x, y = MARGIN, (KEY_LINE + MARGIN) // 2
    for text, colour, dashed in entries:
        indent = 2 * KEY_RADIUS + MARGIN
        length = indent + round(font.getlength(text))
        if x > MARGIN and x + length > WIDTH:
            x, y = MARGIN, y + KEY_LINE
        _paste_at(key, _ring(colour, KEY_RADIUS, dashed), x + KEY_RADIUS, y)
        pen.text((x + indent, y), text, fill=(28, 28, 28), font=font, anchor="lm")
        x += length + 3 * MARGIN
    return key.crop((0, 0, WIDTH, y + (KEY_LINE + MARGIN) // 2))
