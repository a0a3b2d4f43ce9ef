"""The colour of each answer, in a field's picture and in QuPath."""

import itertools
from collections.abc import Sequence

from cervix_utils.data.words import names_normal

Colour = tuple[int, int, int]

# The figures' palette, which is safe for colour-blind readers. Its blue is kept for normal cells.
BLUE, GREY = (1, 115, 178), (110, 110, 110)
OTHERS = ((213, 94, 0), (2, 158, 115), (204, 120, 188), (236, 225, 51), (86, 180, 233), (222, 143, 5))


def class_colours(classes: Sequence[str]) -> dict[str, Colour]:
    """Red, green and blue for each class. The first class that means normal, or else the first, is blue."""
    normal = next(filter(names_normal, classes), classes[0])
    others = itertools.cycle(OTHERS)
    return {name: BLUE if name == normal else next(others) for name in classes}
