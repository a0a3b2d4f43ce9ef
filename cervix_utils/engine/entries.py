"""The files of a store: a finished job as Parquet, and its kept arrays as safetensors, with checksums."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors
import safetensors.numpy

from cervix_utils.engine.jobs import key_of
from cervix_utils.files import atomic

Arrays = dict[str, np.ndarray]
HEADER = ("kind", "description", "length", "notes", "provenance")


@dataclass(frozen=True)
class Entry:
    """A finished job: its description, its results, and where and when they were computed."""

    kind: str
    description: dict[str, Any]
    length: int
    table: pd.DataFrame
    notes: dict[str, Any]
    provenance: dict[str, Any]

    @cached_property
    def key(self) -> str:
        return key_of(self.kind, self.description)

    @property
    def name(self) -> str:
        return f"{self.key}-{self.length}"

    @property
    def has_format_1(self) -> bool:
        """Whether a store of format 1 wrote it. That format did not record a job's share of the hardware."""
        return "share" not in self.provenance

    @property
    def is_from_a_gpu(self) -> bool:
        """False if a CPU computed it, or no device did, as for a list of cells."""
        return not self.provenance.get("device", "CPU").endswith("CPU")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the results. Two trainings of one job on different hardware have different ones."""
        results = {name: value for name, value in self.notes.items() if name != "seconds"}
        return _checksum(_columns(self.table), json.dumps(results, sort_keys=True).encode())[:16]

    def continues(self, other: "Entry") -> bool:
        """Whether the two have the same results, as far as the shorter one goes."""
        if self.length == other.length:
            return self.fingerprint == other.fingerprint
        rows = min(len(self.table), len(other.table))
        return self.table[:rows].equals(other.table[:rows])


def hardware_of(provenance: dict[str, Any]) -> str:
    """The device and the precision, in words."""
    return "{device}, {precision}".format(**provenance)


def write_entry(path: Path, entry: Entry) -> None:
    header = json.dumps({name: getattr(entry, name) for name in HEADER}).encode()
    metadata = {"cervix": header, "checksum": _checksum(_columns(entry.table), header)}
    table = pa.Table.from_pandas(entry.table, preserve_index=False).replace_schema_metadata(metadata)
    with atomic(path) as draft:
        pq.write_table(table, draft, compression="zstd", use_dictionary=False, write_statistics=False)


def read_entry(path: Path) -> Entry:
    """Raises an error of any kind if the file is damaged."""
    stored = pq.ParquetFile(pa.BufferReader(path.read_bytes())).read(use_threads=False)
    header = stored.schema.metadata[b"cervix"]
    table = stored.to_pandas(use_threads=False)
    if _checksum(_columns(table), header) != stored.schema.metadata[b"checksum"].decode():
        raise ValueError("its checksum is wrong")
    entry = Entry(table=table, **json.loads(header))
    if entry.name != path.stem:
        raise ValueError("it holds another job")
    return entry


def write_arrays(path: Path, arrays: Arrays, entry: Entry) -> None:
    """Save kept arrays, marked with the fingerprint of the entry that they belong to."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {"checksum": _checksum(arrays), "belongs_to": entry.fingerprint}
    with atomic(path) as draft:
        draft.write_bytes(safetensors.numpy.save(arrays, metadata))


def check_arrays(path: Path) -> str | None:
    """The fingerprint that kept arrays are marked with, if any. Raises an error if the file is damaged."""
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    if _checksum(safetensors.numpy.load_file(path)) != metadata["checksum"]:
        raise ValueError("its checksum is wrong")
    return metadata.get("belongs_to")


def _columns(table: pd.DataFrame) -> Arrays:
    return {name: table[name].to_numpy() for name in table}


def _checksum(arrays: Mapping[str, np.ndarray], header: bytes = b"") -> str:
    content = hashlib.sha256(header)
    for name, array in sorted(arrays.items()):
        content.update(name.encode())
        if array.dtype == object:
            content.update("\0".join(array).encode())
        elif array.dtype.kind == "f":  # NaN has many bit patterns, and Parquet keeps none of them
            content.update(np.where(np.isnan(array), np.inf, array).tobytes())
        else:
            content.update(array.tobytes())
    return content.hexdigest()
