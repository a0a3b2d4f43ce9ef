"""`cervix predict`: stream images, or the marked cells of fields, through a saved model."""

import itertools
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd
from torch import Tensor
from tqdm import tqdm

from cervix_utils.data.finding import cell_images
from cervix_utils.data.images import ENDINGS, decode
from cervix_utils.data.marks import Marks
from cervix_utils.data.matching import ImageFinder
from cervix_utils.data.sources import File, read_files
from cervix_utils.data.spelling import printable
from cervix_utils.deploy.answers import Answerer, Entry, Options, Row, batches
from cervix_utils.deploy.marked_fields import Batch, marked_batches
from cervix_utils.deploy.model import Model
from cervix_utils.deploy.referral import MIN_CONFIDENCE
from cervix_utils.deploy.threads import through_model
from cervix_utils.deploy.writing import csv_output
from cervix_utils.deploy.writing.geojson_output import GeoJsonWriter
from cervix_utils.engine.devices import default_device, on_device
from cervix_utils.errors import CervixError, name_some

if TYPE_CHECKING:
    from cervix_utils.deploy.writing.explain import Explainer

Place = Path | str


class Outputs(NamedTuple):
    """Where `predict` writes, and whether it may replace what is there."""

    csv: Path | None
    explain: Path | None
    geojson: Path | None
    overwrite: bool

    @classmethod
    def at(
        cls, csv: Place | None, explain: Place | None, geojson: Place | None, overwrite: bool
    ) -> "Outputs":
        """From the places as a user gives them."""
        return cls(_path(csv), _path(explain), _path(geojson), overwrite)


def predict(
    model: Place,
    paths: Place | Iterable[Place],
    csv: Place | None = None,
    explain: Place | None = None,
    *,
    marks: Place | None = None,
    geojson: Place | None = None,
    pixel_size: float | None = None,
    ignore_stated_size: bool = False,
    min_confidence: float = MIN_CONFIDENCE,
    overwrite: bool = False,
    device: str | None = None,
) -> pd.DataFrame:
    """Classify images with a trained model, and say which answers a person should look at.

    Parameters
    ----------
    model : path
        A folder made by `train`, or the text "ready" for the model that comes with the package.
    paths : path or list of paths
        Images, folders, and zip or 7z archives.
    csv : path, optional
        A file that gets the rows too.
    explain : path, optional
        A folder for Grad-CAM overlays, each field with its answers, and a page to browse them.
    marks : path, optional
        If the images are whole fields, their cells: a table of points or boxes, a GeoJSON file, or a folder
        of those. docs/marks.md gives the forms. Labels in them are ignored.
    geojson : path, optional
        With `marks`, a folder that gets each field's answers, for QuPath.
    pixel_size : float, optional
        Of these images, in micrometres. By default, what each file states, or else the training cells'.
    ignore_stated_size : bool
        Whether to disregard the pixel sizes that the files state.
    min_confidence : float
        Answers that are less sure are referred. The model may ask for more, or refer an answer always.
    overwrite : bool
        Whether to replace earlier overlays and GeoJSON, or a `csv` that is not as `predict` last wrote it.
    device : str, optional
        "cpu", "cuda", "cuda:N" or "mps". By default, the best that works.

    Returns
    -------
    pandas.DataFrame
        A row for each image: `file`, `prediction`, `confidence`, `decision`, `reason`, and `p_<class>`.
        An image that is unreadable, or is no cell, has no prediction. With `marks`, a row for each marked
        cell, with `x` and `y` after `file`.

    Examples
    --------
    >>> table = predict("model", "new-cells")
    >>> table[table["decision"] == "accept"]["prediction"].value_counts()
    >>> predict("ready", "fields", marks="marks.csv", pixel_size=0.25, geojson="answers")
    """
    outputs = Outputs.at(csv, explain, geojson, overwrite)
    table = csv_output.to_file(outputs.csv, overwrite) if outputs.csv else nullcontext(None)
    options = Options(pixel_size, ignore_stated_size, min_confidence)
    with on_device(device):
        rows = list(_rows(model, paths, _path(marks), options, outputs, table))
    return pd.DataFrame(rows)


def print_predictions(
    model: Place, paths: list[Path], marks: Path | None, options: Options, outputs: Outputs
) -> None:
    """The command: like `predict`, but it keeps no row, so that memory does not grow with their number."""
    csv, explain, geojson, overwrite = outputs
    table = csv_output.to_file(csv, overwrite) if csv else csv_output.to_screen()
    decisions, reasons = Counter[str](), Counter[str]()
    for row in _rows(model, paths, _path(marks), options, outputs, table):
        decisions[row["decision"]] += 1
        if row["decision"] == "refer":
            reasons[row["reason"]] += 1
    lines = [", ".join(f"{decisions[name]:,} {name}" for name in ("accept", "refer", "unreadable"))]
    lines += [f"  {count:,} referred as {reason}" for reason, count in reasons.most_common(5)]
    lines += [f"Wrote {path}" for path in (csv, explain and explain / "index.html", geojson) if path]
    print(*lines, sep="\n", file=sys.stdout if csv else sys.stderr)


def _path(place: Place | None) -> Path | None:
    return Path(place).expanduser() if place else None


def _rows(
    model: Place,
    paths: Place | Iterable[Place],
    marks_path: Path | None,
    options: Options,
    outputs: Outputs,
    table: AbstractContextManager[csv_output.WriteRow | None],
) -> Iterator[Row]:
    _check_outputs(outputs, marks_path)
    answerer = Answerer(Model(model, default_device()), options)
    roots = _roots(paths)
    total = _count_images(roots)
    geojson = None
    if marks_path:
        marks = _read_marks(marks_path, roots)
        total = sum(marks.counts.values())
        upcoming = marked_batches(answerer, marks)
        if outputs.geojson:
            geojson = GeoJsonWriter(outputs.geojson, marks, answerer, outputs.overwrite)
        elif not outputs.explain:  # nothing needs a field's pixels, so they do not wait with its cells
            upcoming = (Batch(entries) for entries, _ in upcoming)
    else:
        upcoming = map(Batch, batches(_crops(answerer, roots)))

    def complete(model: Model, batch: Batch) -> tuple[Batch, list[Tensor]]:
        return batch, answerer.complete(model, batch.entries)

    with table as write_row, tqdm(total=total, unit=" cells", mininterval=1) as progress:
        first = next(upcoming)  # before anything is written, so that a refusal leaves no output
        if write_row:
            first_row, _ = first.entries[0]
            write_row(first_row.keys())
        explainer = _explainer(answerer.model, outputs.explain)
        completed = through_model(complete, answerer.model, itertools.chain([first], upcoming))
        for (entries, field), images in completed:
            if explainer and images:
                explainer.add(images, [row for row, cell in entries if cell])
            if explainer and field:
                explainer.add_field(field)
            if geojson and field:
                geojson.write(field)
            for row, _ in entries:
                if write_row:
                    write_row(row.values())
                yield row
            progress.update(len(entries))
        if explainer:
            explainer.finish()


def _check_outputs(outputs: Outputs, marks: Path | None) -> None:
    csv, explain, geojson, overwrite = outputs
    if geojson and not marks:
        raise CervixError("--geojson writes the answers for cells that are marked in fields. Add --marks.")
    if csv and marks and csv.resolve() == marks.resolve():
        raise CervixError(f"{csv} holds your marks. Choose another --csv.")
    if explain and not overwrite and explain.exists() and any(explain.iterdir()):
        raise CervixError(f"{explain} is not empty. Choose another --explain, or add --overwrite.")


def _explainer(model: Model, folder: Path | None) -> "Explainer | None":
    if folder is None:
        return None
    from cervix_utils.deploy.writing.explain import Explainer  # Grad-CAM's libraries are slow to import

    return Explainer(model, folder)


def _read_marks(path: Path, roots: list[Path]) -> Marks:
    fields = list(_images(roots, Counter()))
    marks = Marks(path, ImageFinder(fields, name_some(list(map(str, roots)), 3)))
    for note in marks.notes:
        print(note, file=sys.stderr)
    return marks


def _crops(answerer: Answerer, roots: list[Path]) -> Iterator[Entry]:
    for file, content in read_files(_images(roots, Counter())):
        name = printable(str(file))
        try:
            image = decode(content)
        except ValueError as error:
            yield answerer.unreadable(name, error)
        else:
            yield answerer.prepare(name, image)


def _roots(paths: Place | Iterable[Place]) -> list[Path]:
    """The given paths, less those that another of them already holds."""
    if isinstance(paths, Path | str):
        paths = [paths]
    given = [Path(path).expanduser() for path in paths]
    if missing := [str(path) for path in given if not (path.exists() or path.is_symlink())]:
        raise CervixError(f"No such file or folder: {name_some(missing)}.")
    by_place = {}
    for path in given:
        place = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        by_place[place] = path
    return [path for place, path in by_place.items() if by_place.keys().isdisjoint(place.parents)]


def _count_images(roots: list[Path]) -> int:
    """How many images there are. The other files are named by kind."""
    skipped = Counter[str]()
    total = sum(1 for _ in _images(roots, skipped))
    if skipped:
        kinds = [f"{count} × {kind}" for kind, count in skipped.items()]
        print(f"Not images of cells: {name_some(kinds)}.", file=sys.stderr)
    if not total:
        raise CervixError(f"No images ({', '.join(sorted(ENDINGS))}) in {name_some(list(map(str, roots)))}.")
    return total


def _images(roots: list[Path], skipped: Counter[str]) -> Iterator[File]:
    for root in roots:
        yield from cell_images(root, skipped)
