"""One theme, and the plots that several notebooks share.

Examples
--------
>>> figure = plots.intervals({"flips": Estimate(95.1, 92.4, 97.0)}, "accuracy (%)")
>>> study.figure("flips", figure, "Accuracy with flips, and its 95% interval.")
"""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cervix_utils.data.cells import Cells
from cervix_utils.data.sample import cric_sample as cric_sample
from cervix_utils.files import atomic
from cervix_utils.reporting.galleries import add_credit
from cervix_utils.reporting.galleries import credit as credit
from cervix_utils.reporting.galleries import gallery as gallery
from cervix_utils.stats.statistics import Estimate

PALETTE = sns.color_palette("colorblind").as_hex()
BLUE, ORANGE, GREEN, RED = PALETTE[:4]
CLASS_COLOURS = {"normal": BLUE, "benign": GREEN, "abnormal": RED}


def use_theme() -> None:
    """Give all later figures the project's fonts, colours and layout."""
    settings = {"figure.constrained_layout.use": True, "figure.figsize": (7, 3.8)}
    sns.set_theme("paper", "whitegrid", PALETTE, font="DejaVu Sans", font_scale=1.1, rc=settings)


def save(stem: Path, figure: Figure, stamp: str) -> Path:
    """Write `stem.png` and `stem.pdf`, with what is behind the figure along its foot."""
    letters_per_inch = 19
    lines = textwrap.fill(stamp, int(figure.get_figwidth() * letters_per_inch))
    figure.text(0.005, -0.01, lines, fontsize=6.5, color="0.35", va="top", parse_math=False)
    left_out = {".pdf": "CreationDate", ".png": "Software"}  # so that the same figure gives the same file
    for ending, field in left_out.items():
        with atomic(stem.with_suffix(ending)) as draft:
            figure.savefig(draft, dpi=120, bbox_inches="tight", metadata={field: None})
    plt.close(figure)
    return stem.with_suffix(".png")


def intervals(
    estimates: Mapping[str, Estimate],
    label: str,
    paper: Mapping[str, float] | None = None,
    line: float | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw a dot and its interval for each name.

    Parameters
    ----------
    estimates : dict of Estimate
    label : str
        That of the horizontal axis.
    paper : dict of float, optional
        The published figure for some of the names.
    line : float, optional
        Where to draw a reference line, such as 0 for differences.
    ax : Axes, optional
        By default, a new figure is made.

    Examples
    --------
    >>> plots.intervals({"flips": difference(with_flips, without)}, "gain (points)", line=0)
    """
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 1.1 + 0.3 * len(estimates)))
    rows = np.arange(len(estimates))
    value, low, high = np.array(list(estimates.values()), float).T
    ax.hlines(rows, low, high, color=BLUE)
    ax.plot(value, rows, "o", color=BLUE, label="ours")
    if paper:
        ax.plot([paper.get(name, np.nan) for name in estimates], rows, "D", color=ORANGE, label="paper")
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    if line is not None:
        ax.axvline(line, color="0.3", linestyle="--", linewidth=1)
    ax.set_yticks(rows, [textwrap.fill(name, 45) for name in estimates])
    ax.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
    return ax.get_figure(root=True)  # type: ignore[return-value]


def compare(
    scores: Mapping[tuple[str, str], Estimate], label: str, published: Mapping[str, float] | None = None
) -> Figure:
    """Draw a row for each test, with each method's interval and the published figure.

    Parameters
    ----------
    scores : dict of Estimate
        Under pairs of a test and a method. A test may lack some of the methods.
    label : str
        That of the horizontal axis.
    published : dict of float, optional
        The published figure for some of the tests.

    Examples
    --------
    >>> plots.compare({("Herlev", "ours"): Estimate(97, 95, 99)}, "accuracy (%)", {"Herlev": 94.9})
    """
    tests = list(dict.fromkeys(test for test, _ in scores))
    methods = list(dict.fromkeys(method for _, method in scores))
    rows = np.arange(len(tests))
    figure, ax = plt.subplots(figsize=(8, 1.2 + 0.45 * len(tests)))
    if published:
        figures = [published.get(test, np.nan) for test in tests]
        ax.plot(figures, rows, "D", color=ORANGE, label="as published")
    colours = [colour for colour in PALETTE if colour != ORANGE]
    shifts = np.linspace(-0.2, 0.2, len(methods))
    for method, colour, shift in zip(methods, colours, shifts, strict=False):
        estimates = [scores.get((test, method), Estimate(np.nan)) for test in tests]
        value, low, high = np.transpose(estimates)
        ax.hlines(rows + shift, low, high, color=colour)
        ax.plot(value, rows + shift, "o", color=colour, label=method)
    ax.set_yticks(rows, tests)
    ax.set(xlabel=label, ylim=(len(tests) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure


def errors_by_class(predictions: Mapping[str, pd.DataFrame], classes: Sequence[str], ax: Axes) -> None:
    """Draw the share of each original class that is called wrongly, in percent, as a table of colours.

    Parameters
    ----------
    predictions : dict of DataFrame
        Tables of `outcomes`, each under its column's heading.
    classes : list of str
        The original classes, in the order of the rows.
    ax : Axes

    Examples
    --------
    >>> figure, ax = plt.subplots()
    >>> plots.errors_by_class({"by cell": outcomes(results)}, herlev.dataset.classes, ax)
    """
    columns = {}
    for name, rows in predictions.items():
        wrong = 100 * ~rows["correct"]
        columns[textwrap.fill(name, 13)] = wrong.groupby(rows["original_class"]).mean()
    rates = pd.DataFrame(columns).reindex(classes)
    sns.heatmap(rates, annot=True, fmt=".0f", cmap="Reds", vmin=0, vmax=100, cbar=False, ax=ax)
    ax.set_ylabel("")
    ax.tick_params(rotation=0)


def heat_maps(maps: Mapping[str, np.ndarray], rows: Sequence[str], label: str) -> Figure:
    """Draw a grid of maps on one colour scale, from 0 to 1.

    Parameters
    ----------
    maps : dict of ndarray
        Under each column's title, an array of rows × height × width.
    rows : list of str
        The rows' names.
    label : str
        That of the colour scale.

    Examples
    --------
    >>> plots.heat_maps({"Grad-CAM": mean_maps(results)}, herlev.class_names(2), "mean value")
    """
    size = (1.6 * len(maps) + 0.8, 1.65 * len(rows))
    figure, grid = plt.subplots(len(rows), len(maps), figsize=size, squeeze=False)
    for axes, (title, column) in zip(grid.T, maps.items(), strict=True):
        axes[0].set_title(title)
        for ax, heat in zip(axes, column, strict=True):
            image = ax.imshow(heat, cmap="inferno", vmin=0, vmax=1)
            ax.set(xticks=[], yticks=[])
    for ax, name in zip(grid[:, 0], rows, strict=True):
        ax.set_ylabel(name)
    figure.colorbar(image, ax=grid, label=label, shrink=0.8)
    return figure


def panels(titles: Mapping[str, str], height: float) -> tuple[Figure, dict[str, Axes]]:
    """Make a figure with a titled panel for each key, two to a row.

    Parameters
    ----------
    titles : dict of str
    height : float
        That of a row, in inches.

    Returns
    -------
    figure, axes
        The axes are under the keys of `titles`.

    Examples
    --------
    >>> figure, axes = plots.panels({"herlev": "Herlev", "sipakmed": "SIPaKMeD"}, height=3)
    """
    columns = min(2, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = plt.figure(figsize=(3 + 3.6 * columns, height * rows))
    axes = {}
    for number, (key, title) in enumerate(titles.items(), start=1):
        axes[key] = figure.add_subplot(rows, columns, number, title=title)
    return figure, axes


def marked_field(cells: Cells, field: np.ndarray, marks: pd.DataFrame) -> Figure:
    """Draw a whole field, with a ring and a label at each marked cell.

    Parameters
    ----------
    cells : Cells
        The data set, which says which classes are normal.
    field : ndarray
        Height × width × RGB, in bytes.
    marks : DataFrame
        With the columns `x`, `y` and `label`.

    Examples
    --------
    >>> sample = plots.cric_sample()
    >>> plots.marked_field(sample, *sample.field())
    """
    counts_as = dict(zip(cells.dataset.classes, cells.dataset.task(2), strict=True))
    figure, ax = plt.subplots(figsize=(7, 5.6))
    ax.imshow(field)
    ax.set_axis_off()
    for mark in marks.itertuples():
        colour = CLASS_COLOURS[counts_as[mark.label]]
        ax.scatter(mark.x, mark.y, s=520, facecolor="none", edgecolor="white", linewidth=3.5)
        ax.scatter(mark.x, mark.y, s=520, facecolor="none", edgecolor=colour, linewidth=2)
        tag = {"facecolor": colour, "edgecolor": "none", "pad": 1.5}
        is_close = np.hypot(marks["x"] - mark.x, marks["y"] - mark.y) < field.shape[1] / 20
        is_crowded = (is_close & (marks["x"] < mark.x)).any()
        rise = -18 if is_crowded else 18  # in points, so that two neighbours' labels lie apart
        text = ax.annotate(mark.label, (mark.x, mark.y), (0, rise), textcoords="offset points", bbox=tag)
        text.set(color="white", fontsize=7, ha="center", va="center")
    add_credit(figure, cells)
    return figure
