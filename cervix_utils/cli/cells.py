"""The options of `data` and `predict`, which read a user's images."""

from pathlib import Path
from typing import Annotated

import typer

from cervix_utils.cli.options import (
    CellSize,
    ClassLevel,
    Device,
    IgnoreStatedSize,
    Labels,
    Merge,
    MinConfidence,
    PixelSize,
    SavedModel,
    set_variables,
)


def describe_data(
    path: Annotated[Path, typer.Argument(help="A folder, or a zip or 7z archive.")],
    labels: Labels = None,
    class_level: ClassLevel = None,
    pixel_size: PixelSize = None,
    cell_size: CellSize = None,
    merge: Merge = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="One object, or a list if several public sets are there.")
    ] = False,
) -> None:
    """Say how `train` would read these cells, and what it would leave out."""
    from cervix_utils.data.describe import describe
    from cervix_utils.deploy.scale import check_pixel_size

    check_pixel_size(pixel_size)
    path, labels = path.expanduser(), labels and labels.expanduser()
    print(
        describe(
            path, labels, class_level, as_json, pixel_size=pixel_size, cell_size=cell_size, merge=merge or ()
        )
    )


def predict(
    model: SavedModel,
    paths: Annotated[list[Path], typer.Argument(help="Images, folders, and zip or 7z archives.")],
    marks: Annotated[
        Path | None,
        typer.Option(help="The cells in whole fields: a table of file, x and y, or QuPath's GeoJSON."),
    ] = None,
    geojson: Annotated[
        Path | None, typer.Option(help="With --marks, a folder for each field's answers, for QuPath.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="Where to write the rows. Default: print them.")] = None,
    explain: Annotated[
        Path | None,
        typer.Option(help="A folder for Grad-CAM overlays, fields with their answers, and a page."),
    ] = None,
    pixel_size: PixelSize = None,
    ignore_stated_size: IgnoreStatedSize = False,
    min_confidence: MinConfidence = None,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", help="Replace earlier pictures and GeoJSON, or a --csv that was edited."),
    ] = False,
    device: Device = None,
) -> None:
    """Classify images with a trained model, one row for each image or each marked cell."""
    from cervix_utils.deploy.prediction import MIN_CONFIDENCE, Options, Outputs, print_predictions

    set_variables(device=device)
    confidence = MIN_CONFIDENCE if min_confidence is None else min_confidence
    options = Options(pixel_size, ignore_stated_size, confidence)
    print_predictions(model, paths, marks, options, Outputs.at(csv, explain, geojson, overwrite))
