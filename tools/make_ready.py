"""Make the ready model in cervix_utils/ready/ again, and the README's picture of a field.

python tools/make_ready.py FOLDER_OF_CRIC
"""

import shutil
import sys
import tempfile
from pathlib import Path

from cervix_utils import train
from cervix_utils.data.datasets.cric import CRIC, official_marks
from cervix_utils.data.sample import FIELD, cric_sample
from cervix_utils.deploy.model import OUT_OF_FOLD, READY, SETTINGS, WEIGHTS, Model
from cervix_utils.deploy.writing.field_picture import draw_field
from cervix_utils.files import PROJECT

SENSITIVITY = 0.95  # most of CRIC's cells are normal, so the likelier class would miss many abnormal ones
PICTURE = PROJECT / "docs/field.jpg"


def make_model(data: Path) -> None:
    """The model's report is left out: docs/ready.md takes its place."""
    with tempfile.TemporaryDirectory() as folder:
        train(data, folder, recipe="transfer", profile="cpu", sensitivity=SENSITIVITY, float16=True)
        READY.mkdir(exist_ok=True)
        for name in (SETTINGS, WEIGHTS, OUT_OF_FOLD):
            shutil.copyfile(Path(folder, name), READY / name)


def draw_picture() -> None:
    """The model trained on this field, so the answers are those of the fold that held it out."""
    model = Model("ready")
    assert model.out_of_fold is not None
    answers = model.out_of_fold.set_index(model.out_of_fold["file"].str.partition("#")[2])
    marks = official_marks()
    marks = marks.loc[marks["field"] == FIELD, ["x", "y"]]
    rows = marks.join(answers).to_dict("records")
    pixels, _ = cric_sample().field()
    draw_field(pixels, rows, model.classes, CRIC.pixel_size).save(PICTURE, quality=80, optimize=True)


if __name__ == "__main__":
    make_model(Path(sys.argv[1]))
    draw_picture()
