"""What several commands share."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

Workers = Annotated[
    int | None, typer.Option(min=1, help="Worker processes, of one core each. Default: what fits.")
]
SavedModel = Annotated[str, typer.Argument(help="A folder made by `cervix train`, or ready.")]
Data = Annotated[Path, typer.Option(help="A public set, a folder for each class, or the images of --labels.")]
Labels = Annotated[
    Path | None,
    typer.Option(
        help="A CSV file or workbook with the columns file, label and perhaps group. For whole fields, "
        "with x and y too; or QuPath's GeoJSON, as a file or a folder."
    ),
]
PixelSize = Annotated[float | None, typer.Option(help="Micrometres a pixel. Default: as stated or known.")]
IgnoreStatedSize = Annotated[
    bool, typer.Option("--ignore-stated-size", help="Disregard the pixel sizes that the files state.")
]
MinConfidence = Annotated[
    float | None, typer.Option(help="Refer answers that are less sure than this. Default: 0.8.")
]
CellSize = Annotated[
    float | None,
    typer.Option(help="Micrometres across the square that is cut around each mark. Default: 40."),
]
Merge = Annotated[
    list[str] | None,
    typer.Option(help='Labels to answer as one class, as in "abnormal=LSIL,HSIL". It may be repeated.'),
]
ClassLevel = Annotated[
    int | None,
    typer.Option(min=1, help="Which level of folders holds the classes, where the tree cannot tell."),
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda, cuda:N or mps. Default: the best that works.")]


def set_variables(**options: object) -> None:
    """Pass options on as CERVIX_* variables, which notebooks and worker processes read too."""
    for name, value in options.items():
        if value:
            os.environ[f"CERVIX_{name.upper()}"] = str(value)


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped. Finished runs are stored, and the same command goes on from there.", file=sys.stderr)
        raise
