"""A small study that the engine's tests start, share and kill. It prints how many runs it computed."""

import signal
import sys
from dataclasses import replace
from pathlib import Path

from cervix_utils.data.splits import Split
from cervix_utils.data.synthetic import generate
from cervix_utils.engine.scheduler import Engine
from cervix_utils.engine.store import Store
from cervix_utils.profiles import SMOKE
from cervix_utils.training.runs import every_fold


def runs():
    recipe = replace(SMOKE.paper_a, epochs=6, batch=8, augment=("flip", "colour", "affine"))
    return every_fold(generate("herlev"), 2, Split("cell", 3), recipe, seeds=4)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job inherits "ignore"
    engine = Engine(Store(Path(sys.argv[1])), int(sys.argv[2]))
    engine.complete(runs())
    engine.close()
    print(engine.computed)
