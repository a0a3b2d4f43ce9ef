"""The options of `evaluate`, `folds` and `compare`, which score a model or a method."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cervix_utils.cli.options import (
    ClassLevel,
    Data,
    Device,
    IgnoreStatedSize,
    Labels,
    Merge,
    MinConfidence,
    PixelSize,
    SavedModel,
)
from cervix_utils.errors import CervixError

Test = Annotated[str | None, typer.Argument(help="Such as herlev-batch. Without one, the tests are listed.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace files of the same names.")]


def evaluate(
    model: SavedModel,
    data: Data,
    out: Annotated[
        Path | None, typer.Option(help="A folder for report.html, scores.json and predictions.csv.")
    ] = None,
    labels: Labels = None,
    merge: Merge = None,
    class_level: ClassLevel = None,
    pixel_size: PixelSize = None,
    cell_size: Annotated[
        float | None,
        typer.Option(help="Micrometres across the square around each mark. Default: the model's."),
    ] = None,
    ignore_stated_size: IgnoreStatedSize = False,
    min_confidence: MinConfidence = None,
    overwrite: Overwrite = False,
    device: Device = None,
) -> None:
    """Score a model on labelled cells that it has not seen."""
    from cervix_utils.deploy import evaluation

    evaluation.evaluate(
        model,
        data,
        out,
        labels,
        merge=merge or (),
        class_level=class_level,
        pixel_size=pixel_size,
        cell_size=cell_size,
        ignore_stated_size=ignore_stated_size,
        min_confidence=evaluation.MIN_CONFIDENCE if min_confidence is None else min_confidence,
        overwrite=overwrite,
        device=device,
        summary_to=sys.stdout,
    )


def folds(
    test: Test = None,
    csv: Annotated[Path | None, typer.Option(help="The file to write. Default: the screen.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Give the cells and folds of a published test, to train your own method on."""
    from cervix_utils.deploy.comparing import fold_tables

    if test is None and csv:
        raise CervixError("Name the test to write. `cervix folds` lists them.")
    table = fold_tables.folds(test, csv, overwrite=overwrite)
    if test is None:
        print(table.to_string(index=False))
    elif csv:
        print(
            f"Wrote {len(table):,} cells to {csv}. `cervix compare {test}` scores your predictions for them."
        )
    else:
        print(table.to_csv(index=False, lineterminator="\n"), end="")


def compare(
    test: Test = None,
    predictions: Annotated[
        Path | None,
        typer.Argument(
            help="A CSV file or workbook with the columns file, prediction and perhaps p_<class>."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A folder for report.html, scores.json and comparison.tex.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Your method's name. Default: its file's.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Test your method's predictions against the published ones, on the same folds."""
    if test is None:
        folds()
        return
    if predictions is None:
        raise CervixError("Give a test and your table, as in `cervix compare herlev-batch predictions.csv`.")
    from cervix_utils.deploy.comparing import comparison

    comparison.compare(test, predictions, out, name=name, overwrite=overwrite, summary_to=sys.stdout)
