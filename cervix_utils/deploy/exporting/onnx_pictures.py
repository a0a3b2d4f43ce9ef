# mypy: ignore-errors
"""`Recipe.view` in ONNX's operators: from an image of any size to the picture that a network sees.

A function under `@script` is not run here: onnxscript translates its text into a graph, which is why mypy
skips this file. Each follows its original in data/windows.py or data/images.py, rounding included, as one
grey level can decide which blob is the nucleus. Pixels are height × width × RGB, in whole numbers to 255.
"""

import cv2
import numpy as np
import onnx
import onnx.inliner
from onnxscript import BOOL, DOUBLE, FLOAT, INT64, UINT8, OnnxFunction, script
from onnxscript import opset18 as op
from PIL import Image

from cervix_utils.data.windows import Window, sample_offsets
from cervix_utils.training.recipes import Recipe

OPSET = op.version
LUMA = np.float32([299, 587, 114])  # the thousandths of red, green and blue in Pillow's grey
NEIGHBOURS = np.float32([[[[0, 1, 0], [1, 1, 1], [0, 1, 0]]]])  # a pixel, and the four that share a side
FIXED_POINT = np.array(2.0**24)  # where Pillow does not divide exactly, it counts in steps of one over this


def picture_graph(recipe: Recipe, pixel_size: float) -> onnx.ModelProto:
    """Build the graph that computes `recipe.view(image, pixel_size)`.

    Parameters
    ----------
    recipe : Recipe
        Its window, if it has one, must have the border "own".
    pixel_size : float
        Of the images, in micrometres.

    Returns
    -------
    onnx.ModelProto
        From `image`, height × width × RGB, to `picture`, size × size × RGB. Both are in bytes.
    """
    if recipe.window:
        function = _window(recipe.window, recipe.size, pixel_size)
    else:
        function = _square(recipe.size, recipe.crop)
    graph = function.to_model_proto(
        input_types=[UINT8["height", "width", 3]], output_types=[UINT8[recipe.size, recipe.size, 3]]
    )
    return onnx.inliner.inline_local_functions(graph)


def _square(size: int, crop: float) -> OnnxFunction:
    """`images.square`. With these options, ONNX resizes bytes as Pillow does."""
    outer = round(size / crop)
    margin = round((outer - size) / 2)
    shape = [1, 3, outer, outer]
    first, last = [margin] * 2, [margin + size] * 2

    @script()
    def square(image):
        planes = op.Unsqueeze(op.Transpose(image, perm=[2, 0, 1]), [0])
        stretched = op.Resize(planes, None, None, shape, mode="linear", antialias=1, exclude_outside=1)
        middle = op.Slice(stretched, first, last, [2, 3])
        picture = op.Transpose(op.Squeeze(middle, [0]), perm=[1, 2, 0])
        return picture

    return square


def _window(window: Window, size: int, pixel_size: float) -> OnnxFunction:
    """`Window.cut`. All that follows from the pixel size is computed here, and is a constant in the graph."""
    shrink = max(1, int(window.width / size / pixel_size / 1.5))
    is_too_fine = shrink > 1
    pixel_size = pixel_size * shrink
    offsets = sample_offsets(size, size, window.periphery) * np.float32(window.width / pixel_size)
    offsets = np.moveaxis(offsets, 0, -1)  # 2 × 2 points for each pixel, each a row and a column

    search_shrink = max(1, round(window.search_pixel_size / pixel_size))
    sigma = window.blur / (pixel_size * search_shrink)
    length = round(8 * sigma + 1) | 1  # OpenCV's choice: four sigmas each way, and an odd number
    kernel = cv2.getGaussianKernel(length, sigma, cv2.CV_32F).ravel()
    on_nucleus, centre_spread, darkness = window.on_nucleus, window.centre_spread, window.darkness
    rounding, search_rounding, halving_rounding = map(_pillows_rounding, (shrink, search_shrink, 2))

    @script()
    def cut(image):
        pixels = op.Cast(image, to=FLOAT.dtype)
        if is_too_fine:
            pixels = reduce(pixels, shrink, rounding)
        if on_nucleus:
            shrunk = reduce(pixels, search_shrink, search_rounding)
            centre = find_nucleus(shrunk, search_shrink, kernel, centre_spread, darkness)
        else:
            centre = height_and_width(pixels) / 2
        doubled = sample(pixels, centre + offsets)
        picture = op.Cast(reduce(doubled, 2, halving_rounding), to=UINT8.dtype)
        return picture

    return cut


def _pillows_rounding(shrink: int) -> np.ndarray:
    """Whether the installed Pillow divides exactly: in whole blocks, and in those at an edge.

    This differs between its releases, so it is tried on a block whose mean lies on the turn of rounding.
    """
    is_exact = []
    for side, width in ((shrink, shrink), (4, 3)):
        block = np.full((side * width, 3), 200, np.uint8)
        block[: len(block) // 2] = 199
        mean = Image.fromarray(block.reshape(side, width, 3)).reduce(side)
        is_exact.append(mean.getpixel((0, 0))[0] == 200)
    return np.array(is_exact, np.float64)


@script()
def height_and_width(pixels: FLOAT) -> FLOAT:
    return op.Cast(op.Shape(pixels, end=2), to=FLOAT.dtype)


@script()
def block_sums(pixels: FLOAT, side: INT64) -> FLOAT:
    """The sum over each square block. Those at the bottom and on the right may be incomplete."""
    lengths = op.Shape(pixels, end=2)
    blocks = (lengths + side - 1) / side
    missing = blocks * side - lengths
    padded = op.Pad(pixels, op.Concat([0, 0], missing, axis=0), None, [0, 1])
    sides = op.Unsqueeze(side, [0])
    channels = op.Shape(pixels, start=2)
    by_block = op.Reshape(padded, op.Concat(blocks[0:1], sides, blocks[1:2], sides, channels, axis=0))
    return op.ReduceSum(by_block, [1, 3], keepdims=0)


@script()
def reduce(pixels: FLOAT, shrink: INT64, rounding: DOUBLE) -> FLOAT:
    """Pillow's `Image.reduce`: the mean of each block, rounded as `_pillows_rounding` says."""
    ones = op.Expand(1.0, op.Shape(pixels[:, :, 0:1]))
    counts = op.Cast(block_sums(ones, shrink), to=DOUBLE.dtype)
    sums = op.Cast(block_sums(pixels, shrink), to=DOUBLE.dtype)
    is_whole = counts == op.Cast(shrink * shrink, to=DOUBLE.dtype)
    is_exact = op.Where(is_whole, rounding[0], rounding[1]) > 0
    totals = sums + op.Floor(counts / 2)
    reciprocals = op.Floor(FIXED_POINT / counts) / FIXED_POINT
    means = op.Floor(op.Where(is_exact, totals / counts, totals * reciprocals))
    return op.Cast(means, to=FLOAT.dtype)


@script()
def sample(pixels: FLOAT, points: FLOAT) -> FLOAT:
    """`cv2.remap`: the colour at each point, a row and a column. Outside lies the image's mean colour."""
    fill = op.Round(op.ReduceMean(op.ReduceMean(pixels, [0]), [1]))
    planes = op.Unsqueeze(op.Transpose(pixels - fill, perm=[2, 0, 1]), [0])  # GridSample fills with zeros
    y_and_x = points / height_and_width(pixels) * 2 - 1  # from -1 to 1
    x_and_y = op.Gather(y_and_x, [1, 0], axis=2)
    sampled = op.GridSample(planes, op.Unsqueeze(x_and_y, [0]))
    return op.Round(op.Transpose(op.Squeeze(sampled, [0]), perm=[1, 2, 0]) + fill)


@script()
def convolve(plane: FLOAT, kernel: FLOAT) -> FLOAT:
    """Convolve height × width values, and keep that shape. Beyond its edge, the plane repeats the edge."""
    reach = op.Shape(kernel) / op.Constant(value_int=2)  # at a bare 2, onnxruntime prints a warning
    padded = op.Pad(plane, op.Concat(reach, reach, axis=0), mode="edge")
    convolved = op.Conv(op.Unsqueeze(padded, [0, 1]), op.Unsqueeze(kernel, [0, 1]))
    return op.Squeeze(convolved, [0, 1])


@script()
def blob_around(seed: BOOL, allowed: BOOL) -> FLOAT:
    """Ones where allowed pixels hang together with the seed. The blob grows until it can grow no more."""
    blob = op.Unsqueeze(op.Cast(seed, to=FLOAT.dtype), [0, 1])
    is_growing = op.ReduceSum(blob, keepdims=0) > 0
    while is_growing:
        touches = op.Conv(blob, NEIGHBOURS, pads=[1, 1, 1, 1]) > 0
        grown = op.Cast(op.And(touches, allowed), to=FLOAT.dtype)
        is_growing = op.ReduceSum(grown - blob, keepdims=0) > 0
        blob = op.Identity(grown)
    return op.Squeeze(blob, [0, 1])


@script()
def find_nucleus(shrunk: FLOAT, shrink: INT64, kernel: FLOAT, centre_spread: FLOAT, share: FLOAT) -> FLOAT:
    """`Window.find_nucleus`: the row and column of the darkest blob near the middle, before shrinking."""
    grey = op.MatMul(shrunk, LUMA) / 1000
    smooth_across = convolve(grey, op.Unsqueeze(kernel, [0]))
    smooth = convolve(smooth_across, op.Unsqueeze(kernel, [1]))

    lengths = height_and_width(grey)
    rows = op.Unsqueeze(op.Range(0.5, lengths[0], 1.0), [1])  # the pixels' centres
    columns = op.Range(0.5, lengths[1], 1.0)
    y = rows / lengths[0] * 2 - 1
    x = columns / lengths[1] * 2 - 1
    squared_distance = (y * y + x * x) / (centre_spread * centre_spread)
    nearness = op.Exp(-squared_distance / 2)
    darkness = (op.ReduceMax(smooth) - smooth) * nearness

    is_dark = darkness >= share * op.ReduceMax(darkness)
    numbers = op.Reshape(op.Range(0, op.Size(darkness), 1), op.Shape(darkness))
    is_darkest = numbers == op.ArgMax(op.Reshape(darkness, [-1]))
    nucleus = blob_around(is_darkest, is_dark)

    sums = op.Concat(op.ReduceSum(nucleus * rows), op.ReduceSum(nucleus * columns), axis=1)
    return sums / op.ReduceSum(nucleus) * op.Cast(shrink, to=FLOAT.dtype)
