"""`cervix export`: a model as one ONNX file, which runs without PyTorch. docs/export.md describes it."""

import json
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

import numpy as np

from cervix_utils.data.synthetic import draw_cells
from cervix_utils.deploy.model import Model
from cervix_utils.errors import CervixError
from cervix_utils.files import atomic

LIBRARIES = ("onnx", "onnxruntime", "onnxscript")  # the extra named "onnx"
TOLERANCE = 0.02  # by which a probability may differ from that of `predict`
MAX_BYTES = 2 * 10**9  # of weights: one ONNX file ends a little above this


def export(
    model: Path | str,
    onnx: Path | str,
    *,
    pixel_size: float | None = None,
    overwrite: bool = False,
    summary_to: TextIO | None = None,
) -> Path:
    """Write a model as one ONNX file, with its preparation of images, its views and its calibration inside.

    The file takes an `image` of any size, as height × width × RGB bytes, and gives the `probabilities` of the
    classes that its metadata lists. It refers no image. It is written only once it has agreed with `predict`
    on some drawn cells.

    Parameters
    ----------
    model : path or "ready"
        A folder made by `train`, or the model that comes with the package.
    onnx : path
        The file to write.
    pixel_size : float, optional
        Of the images that the file is to read, in micrometres. By default, the training cells'.
    overwrite : bool
        Whether to replace a file that exists.
    summary_to : text stream, optional
        Where to print which images the file expects. By default standard error.

    Returns
    -------
    Path
        The file.

    Examples
    --------
    >>> export("model", "model.onnx", pixel_size=0.25)
    """
    if missing := [name for name in LIBRARIES if not find_spec(name)]:
        raise CervixError(f"Exporting needs {', '.join(missing)}: pip install '.[onnx]' in the project.")
    file = Path(onnx).expanduser()
    _check_free(file, overwrite)
    opened = Model(model)
    opened.scale.check_option(pixel_size)
    _check_exportable(opened)
    with atomic(file.resolve()) as draft:
        draft.touch()  # a folder that cannot be written shows now, and not after the work
        draft.write_bytes(_translate(opened, pixel_size))
        _check_free(file, overwrite)  # another command may have got there first
    print(f"Wrote {file}", _expected_images(opened, pixel_size), sep="\n", file=summary_to or sys.stderr)
    return file


def _expected_images(model: Model, given_pixel_size: float | None) -> str:
    """The file cannot see an image's pixel size, so whoever gets it has to be told."""
    if not any(recipe.window for recipe in model.view_recipes):
        return "It stretches each crop to a square, and so reads any magnification."
    if model.scale.source == "assumed":
        return "It expects images at the magnification of the training cells, whose pixel size is not known."
    pixel_size = given_pixel_size or model.scale.micrometres
    return f"It expects images of {pixel_size:.3g} µm a pixel. For others, export again with --pixel-size."


def _check_free(file: Path, overwrite: bool) -> None:
    if file.exists() and not file.is_file():
        raise CervixError(f"--onnx {file} is not an ordinary file. Name a file, such as model.onnx.")
    if file.exists() and not overwrite:
        raise CervixError(f"{file} already exists. Choose another --onnx, or add --overwrite.")


def _check_exportable(model: Model) -> None:
    for recipe in model.view_recipes:
        if recipe.window and recipe.window.border != "own":
            raise _refusal(model, f'its window has the border "{recipe.window.border}", which is a control')
    size = 0
    for members in model.members_by_view:
        for member in members:
            size += sum(weights.nbytes for weights in member.classifier.parameters())
    if size > MAX_BYTES:
        raise _refusal(model, f"its weights take {size / 1e9:.1f} GB, and one ONNX file holds 2 GB")


def _refusal(model: Model, reason: str) -> CervixError:
    titles = {member.classifier.recipe.title for members in model.members_by_view for member in members}
    return CervixError(f"This model ({'; '.join(sorted(titles))}) cannot be exported: {reason}.")


def _translate(model: Model, given_pixel_size: float | None) -> bytes:
    """The file's content, once it has passed its trial."""
    import onnx
    import onnxruntime

    from cervix_utils.deploy.exporting.onnx_graph import model_graph

    pixel_size = given_pixel_size or model.scale.micrometres
    images = [cell.pixels for cell in draw_cells("herlev", per_class=1)]
    batch = model.batch([model.views(image, pixel_size) for image in images])
    expected = model.assess(batch).probabilities
    metadata = _metadata(model, given_pixel_size)
    try:
        graph = model_graph(model, pixel_size)
        onnx.helper.set_model_props(graph, metadata)
        content = graph.SerializeToString()
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        answers = [session.run(["probabilities"], {"image": image})[0] for image in images]
    except Exception as error:  # the errors of onnxruntime have no narrower class in common
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise _refusal(model, f"it does not translate to ONNX ({cause:.300})") from error

    difference = np.abs(answers - expected).max()
    if not difference <= TOLERANCE:
        raise _refusal(model, f"in ONNX, a probability differs from that of `predict` by {difference:.2g}")
    return content


def _metadata(model: Model, given_pixel_size: float | None) -> dict[str, str]:
    """ONNX takes only text here, so each value is written as JSON."""
    values: dict[str, object] = {
        "classes": model.classes,
        "pixel_size": given_pixel_size or model.scale.micrometres,
        "pixel_size_source": "given" if given_pixel_size else model.scale.source,
        "release": version("cervix-utils"),
    }
    if point := model.operating_point:
        values |= {"positive": model.classes[point.positive], "threshold": point.threshold}
    return {name: json.dumps(value, ensure_ascii=False) for name, value in values.items()}
