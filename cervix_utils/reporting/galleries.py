"""Figures that show cells, and the credit that CRIC's licence asks for. `plots` makes them public."""

import textwrap
from collections.abc import Callable, Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from cervix_utils.data.cells import Cells
from cervix_utils.data.datasets.cric import CRIC

Picture = tuple[np.ndarray, str] | tuple[np.ndarray, str, np.ndarray]  # pixels, title and, if any, a heat map

CREDIT = "Cells: CRIC, Rezende et al. 2021, CC BY 4.0"
PAPERS = {"A": "https://arxiv.org/abs/2605.17236", "B": "https://doi.org/10.3390/bioengineering11070729"}


def gallery(
    cells: Cells, rows: Callable[[], Mapping[str, Sequence[Picture]]], in_place_of: Cells | None = None
) -> Figure:
    """Draw labelled rows of pictures of cells. CRIC's get their credit.

    Parameters
    ----------
    cells : Cells
        Those that are shown. If they have no pixels, as when they are read from published results, a note
        says how to get them. `cric_sample` always has pixels.
    rows : callable
        It is called only if the cells have pixels, and returns a list of pictures under each row's name.
        A picture is a tuple of its pixels, its title and, if it has one, a heat map in bytes.
    in_place_of : Cells, optional
        The data set that the figure is meant to show. If that is another one, the title says so.

    Examples
    --------
    >>> plots.gallery(herlev, lambda: {"first": [(herlev.image(0), "cell 0")]})
    """
    if not cells.has_pixels:
        return _note_on_data(cells)
    drawn = rows()
    columns = max(4, *map(len, drawn.values()))
    size = (0.6 + 1.4 * columns, 0.4 + 1.6 * len(drawn))
    figure, grid = plt.subplots(len(drawn), columns, figsize=size, squeeze=False)
    for axes, (name, pictures) in zip(grid, drawn.items(), strict=True):
        for ax in axes:
            ax.set(xticks=[], yticks=[], frame_on=False)
        axes[0].set_ylabel(textwrap.fill(name.replace("_", " "), 15), fontsize=8)
        if not pictures:
            axes[0].text(0.5, 0.5, "no such cell", ha="center", color="0.4")
        for ax, (pixels, title, *heat) in zip(axes, pictures, strict=False):
            ax.imshow(pixels)
            ax.set_title(title, fontsize=7)
            if heat:
                ax.imshow(heat[0], cmap="inferno", alpha=0.55, vmin=0, vmax=255)
    if substitution := _substitution(cells, in_place_of):
        figure.suptitle(substitution, fontsize=9, fontweight="bold")
    add_credit(figure, cells)
    return figure


def add_credit(figure: Figure, cells: Cells) -> None:
    """Write the credit under a figure that shows CRIC's cells."""
    if _need_credit(cells):
        figure.supxlabel(f"{CREDIT}, {CRIC.page}", fontsize=7, color="0.25", url=CRIC.page)


def credit(cells: Cells, in_place_of: Cells | None = None, paper: str = "") -> str:
    """The end of the caption of a figure that shows cells. It is empty unless they are CRIC's.

    Parameters
    ----------
    cells, in_place_of : Cells
        As for `gallery`.
    paper : {"A", "B"}, optional
        The paper whose figure this is. If other cells are shown than the paper's, the text links to it.

    Examples
    --------
    >>> caption = "B Figure 3: cells of each class." + plots.credit(plots.cric_sample(), herlev, "B")
    """
    text = ""
    if substitution := _substitution(cells, in_place_of):
        text += f" {substitution}."
        if paper:
            text += f" The paper's own figure is in <{PAPERS[paper]}>."
    if _need_credit(cells):
        text += f" {CREDIT}, <{CRIC.page}>."
    return text


def _substitution(cells: Cells, in_place_of: Cells | None) -> str:
    if in_place_of is None or in_place_of.name == cells.name:
        return ""
    return f"Shown on {cells.dataset.title}, as {in_place_of.dataset.title}'s cells may not be redistributed"


def _need_credit(cells: Cells) -> bool:
    is_drawn = (cells.manifest["format"] == "generated").all()
    return cells.dataset.title == CRIC.title and not is_drawn


def _note_on_data(cells: Cells) -> Figure:
    text = (
        f"Published results hold no pictures of {cells.dataset.title}'s cells.\n"
        f"Get the data from {cells.dataset.page}\nand draw this figure with ./run_all.sh --data FOLDER"
    )
    figure, ax = plt.subplots(figsize=(7, 1.4))
    ax.set(xticks=[], yticks=[], facecolor="0.95", title="Stand-in")
    ax.text(0.5, 0.5, text, ha="center", va="center", linespacing=1.6)
    return figure
