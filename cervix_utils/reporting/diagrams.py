"""Boxes and arrows, for the papers' workflow and model diagrams."""

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch

from cervix_utils.reporting.plots import PALETTE

WIDTH, HEIGHT = 0.78, 0.52  # of a box, where neighbours are 1 apart
ARROW = {"arrowstyle": "-|>", "color": "0.25", "shrinkA": 0, "shrinkB": 0}


def flow(lanes: Mapping[str, Sequence[str]], skips: Sequence[tuple[int, int]] = ()) -> Figure:
    """A titled row of boxes for each lane. A box's first line is its heading.

    `skips` are residual connections in the last lane, from one box to a later one.
    """
    columns = max(map(len, lanes.values()))
    figure, ax = plt.subplots(figsize=(1.75 * columns, 1.55 * len(lanes) + 0.3 * bool(skips)))
    for lane, (title, boxes) in enumerate(lanes.items()):
        colour = PALETTE[lane]
        ax.text(-WIDTH / 2, lane - HEIGHT / 2 - 0.07, title, weight="bold", fontsize=10)
        for x, box in enumerate(boxes):
            corner = x - WIDTH / 2, lane - HEIGHT / 2
            style = {"facecolor": to_rgba(colour, 0.15), "edgecolor": colour}
            ax.add_patch(FancyBboxPatch(corner, WIDTH, HEIGHT, "round,pad=0,rounding_size=0.04", **style))
            heading, _, detail = box.partition("\n")
            ax.text(
                x, lane - 0.15 * bool(detail), heading, ha="center", va="center", weight="bold", fontsize=8.5
            )
            ax.text(x, lane + 0.08, detail, ha="center", va="center", fontsize=7.5)
            if x:
                ax.annotate("", (x - WIDTH / 2, lane), (x - 1 + WIDTH / 2, lane), arrowprops=ARROW)
    foot = len(lanes) - 1 + HEIGHT / 2
    for first, last in skips:
        ax.plot([first + 0.1, first + 0.1, last - 0.1], [foot, foot + 0.17, foot + 0.17], color="0.25", lw=1)
        ax.annotate("", (last - 0.1, foot), (last - 0.1, foot + 0.17), arrowprops=ARROW)
    ax.set(xlim=(-0.45, columns - 0.55), ylim=(foot + (0.25 if skips else 0.05), -0.5))
    ax.set_axis_off()
    return figure
