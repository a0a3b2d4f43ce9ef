"""How the waits and the memory of `cervix train` and `cervix predict` grow with the number of images."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL

import numpy as np
import psutil
from common import cells_in, cervix, default_members, options, report, scratch_engine, seconds
from copies import Mosaics
from PIL import Image

from cervix_utils.data.cells import Cells
from cervix_utils.data.collect import collect
from cervix_utils.deploy.folds import checked_split
from cervix_utils.deploy.members import FAST_FOLDS
from cervix_utils.files import cache_folder


def peak_memory(*arguments: object) -> float:
    """Run Python to its end, and return the most memory that it was seen to hold, in MB."""
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=DEVNULL, stderr=DEVNULL)
    peak = 0
    while process.poll() is None:  # the system's own count of the peak starts from that of this process
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"Error: {process.args} failed.")
    return peak / 1e6


def many_files(cells: Cells, count: int, folder: Path) -> Path:
    """Mosaics of real cells, as near copies of one cell would all share a fold. Ten make a group."""
    folder.mkdir()
    mosaics = Mosaics([cells.image(row) for row in range(len(cells))], count)
    rows = ["file,label,group"]
    for number, pixels in enumerate(mosaics):
        group = number // 10
        shift = divmod(group, 100)  # or two mosaics that share a half would count as one image
        Image.fromarray(np.roll(pixels, shift, axis=(0, 1))).save(folder / f"{number}.bmp")
        rows.append(f"{number}.bmp,{'normal' if group % 2 else 'abnormal'},{group}")
    folder.with_suffix(".csv").write_text("\n".join(rows))
    return folder


def set_up(folder: Path) -> None:
    """All that `train` does before its first step."""
    collection = collect(folder, folder.with_suffix(".csv"))
    checked_split(collection, FAST_FOLDS, validation=False)
    for recipe in default_members().values():
        recipe.images_file(collection.cells)


def rows(sipakmed: Cells, counts: list[int]) -> Iterator[dict]:
    """A toy network will do where the question is whether all the rest grows faster than the images."""
    for count in counts:
        folder = many_files(sipakmed, count, cache_folder() / str(count))
        toy = folder.with_name(f"toy-{count}")
        cells = ["--data", folder, "--labels", folder.with_suffix(".csv")]
        yield {"name": f"set-up of train, {count}", "value": seconds(partial(set_up, folder)), "unit": "s"}
        wait = seconds(partial(cervix, "train", *cells, "--out", toy, "--profile", "smoke"))
        yield {"name": f"train with a toy network, {count}", "value": wait, "unit": "s"}
        memory = peak_memory("-m", "cervix_utils", "predict", toy, folder)
        yield {"name": f"memory of predict, {count}", "value": memory, "unit": "MB"}


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[5000, 50000])
    given = parser.parse_args()
    with scratch_engine():
        report(rows(cells_in(given.data, "sipakmed"), given.counts), given.csv)


if __name__ == "__main__":
    main()
