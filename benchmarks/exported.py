"""How closely an exported model agrees with `predict` on real cells, in its pictures and its answers."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
from common import cells_in, options, report, seconds

from cervix_utils.data.cells import Cells
from cervix_utils.deploy.exporting.onnx_export import export
from cervix_utils.deploy.exporting.onnx_pictures import picture_graph
from cervix_utils.deploy.member import BATCH
from cervix_utils.deploy.model import Model
from cervix_utils.profiles import CPU
from cervix_utils.training.recipes import Recipe

PICTURES = {"window": CPU.ours["colour"], "square": CPU.ours["whole"]}


def one_core(graph: bytes) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, settings)


def some_images(cells: Cells, count: int) -> list[np.ndarray]:
    rows = np.random.default_rng(0).permutation(len(cells))[:count]
    return [cells.image(row) for row in rows]


def picture_difference(recipe: Recipe, images: list[np.ndarray], pixel_size: float) -> int:
    """The largest in any pixel, in grey levels. A nucleus that is found elsewhere makes it tens."""
    session = one_core(picture_graph(recipe, pixel_size).SerializeToString())
    largest = 0
    for image in images:
        (picture,) = session.run(None, {"image": image})
        difference = picture.astype(int) - recipe.view(image, pixel_size)
        largest = max(largest, np.abs(difference).max())
    return largest


def answers_row(folder: str, images: list[np.ndarray], pixel_size: float) -> dict:
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "model.onnx")
        export_seconds = seconds(lambda: export(folder, file, pixel_size=pixel_size))
        session = one_core(file.read_bytes())
    answers = []
    run_seconds = seconds(lambda: answers.extend(session.run(None, {"image": image})[0] for image in images))

    model, expected = Model(folder), []
    for first in range(0, len(images), BATCH):
        views = [model.views(image, pixel_size) for image in images[first : first + BATCH]]
        expected.extend(model.assess(model.batch(views)).probabilities)
    return {
        "probability": f"{np.abs(np.subtract(answers, expected)).max():.1g}",
        "export, s": export_seconds,
        "images a second": len(images) / run_seconds,
    }


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--model", help="without one, only the pictures are compared")
    parser.add_argument("--cells", type=int, default=900, help="of each set")
    arguments = parser.parse_args()
    rows = []
    for name in ("herlev", "sipakmed", "cric"):
        cells = cells_in(arguments.data, name)
        images, pixel_size = some_images(cells, arguments.cells), cells.dataset.pixel_size
        row = {"set": name, "cells": len(images)}
        for kind, recipe in PICTURES.items():
            row[kind] = picture_difference(recipe, images, pixel_size)
        if arguments.model:
            row |= answers_row(arguments.model, images, pixel_size)
        rows.append(row)
    report(rows, arguments.csv)


if __name__ == "__main__":
    main()
