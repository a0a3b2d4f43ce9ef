"""The public data sets. Each is one file of this folder, with its facts, its reader and its groups."""

import numpy as np
import pandas as pd

from cervix_utils.data.datasets.base import Dataset
from cervix_utils.data.datasets.cric import CRIC
from cervix_utils.data.datasets.herlev import HERLEV
from cervix_utils.data.datasets.sipakmed import SIPAKMED

DATASETS: dict[str, Dataset] = {dataset.name: dataset for dataset in (HERLEV, SIPAKMED, CRIC)}


def groups_from_names(dataset: Dataset, manifest: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each way in which a public set's cells belong together, each cell's group."""
    return dataset.groups(manifest)
