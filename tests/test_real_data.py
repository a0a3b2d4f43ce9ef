"""The published facts about the data sets. These run when CERVIX_DATA is set."""

import numpy as np
import pytest

from cervix_utils.data.download import load
from cervix_utils.data.splits import Split
from cervix_utils.engine.store import Store
from cervix_utils.errors import Unavailable
from cervix_utils.files import results_folder
from cervix_utils.reporting.papers import reported
from cervix_utils.reporting.records import published_index


@pytest.fixture(scope="module")
def herlev(real_data):
    return load("herlev", real_data, download=False)


def test_herlev(herlev):
    assert np.bincount(herlev.labels(7)).tolist() == [74, 70, 98, 182, 146, 197, 150]
    assert [len(set(herlev.groups(by))) for by in ("field", "batch")] == [323, 32]
    normal, abnormal = (set(herlev.groups()[herlev.labels(2) == label]) for label in (0, 1))
    assert len(normal) == 9 and not normal & abnormal
    assert [len(part) for part in Split("holdout").parts(herlev)] == [641, 231, 45]


def test_the_published_results_are_of_these_cells(herlev):
    name = published_index()["02_augmentation"]["datasets"]["herlev"]
    published = Store(results_folder(), read_only=True).read(name).table
    assert published["checksum"].tolist() == herlev.manifest["checksum"].tolist()


def test_sipakmed_and_paper_bs_split(real_data):
    try:
        cells = load("sipakmed", real_data, download=False)
    except Unavailable:
        pytest.skip("SIPaKMeD is not in CERVIX_DATA")
    assert (len(cells), len(set(cells.groups()))) == (4049, 966)
    for part, rows in Split("holdout").parts(cells)._asdict().items():
        assert cells.manifest["label"][rows].value_counts().to_dict() == reported("b1")[part].to_dict()


def test_cric_is_cut_where_its_nuclei_are(real_data):
    try:
        cells = load("cric", real_data, download=False)
    except Unavailable:
        pytest.skip("CRIC is not in CERVIX_DATA")
    mean_cell = np.mean([cells.image(row).mean(axis=2) for row in range(0, len(cells), 10)], axis=0)
    darkest = np.unravel_index(mean_cell.argmin(), mean_cell.shape)
    assert darkest == pytest.approx((87, 87), abs=3)
