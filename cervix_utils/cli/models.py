"""The options of `train` and `export`, which make a model."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cervix_utils.cli.options import (
    CellSize,
    ClassLevel,
    Data,
    Device,
    Labels,
    Merge,
    SavedModel,
    Workers,
    resumable,
)


def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The model's folder.")],
    labels: Labels = None,
    recipe: Annotated[
        str | None, typer.Option(help="fast (the default), ours, transfer, paper_a or paper_b.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A timm name, such as resnet18, in place of the recipe's backbone.")
    ] = None,
    sensitivity: Annotated[
        float | None,
        typer.Option(help="For two classes, the share of abnormal cells to find, such as 0.95."),
    ] = None,
    profile: Annotated[
        str | None, typer.Option(help="paper, cpu, quick or smoke. Default: paper with a CUDA GPU, else cpu.")
    ] = None,
    pixel_size: Annotated[
        float | None,
        typer.Option(help="Micrometres a pixel. With it, the model can read other magnifications."),
    ] = None,
    cell_size: CellSize = None,
    merge: Merge = None,
    classes: Annotated[
        int | None,
        typer.Option(
            min=2,
            help="A public set's task, the default first: Herlev 2 or 7, SIPaKMeD 5, 3 or 2, CRIC 2 or 6.",
        ),
    ] = None,
    class_level: ClassLevel = None,
    folds: Annotated[
        int | None, typer.Option(help="Default: 3 for fast; else the profile's, 5 under paper and cpu.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a model in --out.")] = False,
    workers: Workers = None,
    device: Device = None,
) -> None:
    """Cross-validate a model on your own cells, then fit it to all of them."""
    from cervix_utils import deploy

    with resumable():
        deploy.train(
            data,
            out,
            labels,
            recipe,
            profile,
            model=model,
            sensitivity=sensitivity,
            pixel_size=pixel_size,
            cell_size=cell_size,
            merge=merge or (),
            classes=classes,
            class_level=class_level,
            folds=folds,
            overwrite=overwrite,
            workers=workers,
            device=device,
            summary_to=sys.stdout,
        )


def export(
    model: SavedModel,
    onnx: Annotated[Path, typer.Option(help="The file to write.")],
    pixel_size: Annotated[
        float | None,
        typer.Option(help="Micrometres a pixel of the images that it will read. Default: the model's."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write a model as one ONNX file, which runs without PyTorch."""
    from cervix_utils.deploy.exporting import onnx_export

    onnx_export.export(model, onnx, pixel_size=pixel_size, overwrite=overwrite, summary_to=sys.stdout)
