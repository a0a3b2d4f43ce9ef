"""The folder into which `evaluate` and `compare` write. It may hold other files, and loses none unasked."""

import json
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cervix_utils.errors import CervixError
from cervix_utils.files import atomic

REPORT, SCORES = "report.html", "scores.json"


def check_free(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    """Raise an error unless files of these names can be written, with no loss to anyone."""
    if folder.exists() and not folder.is_dir():
        raise CervixError(f"{folder} is a file. Give --out a folder.")
    if (folder / "model.json").exists():
        raise CervixError(f"{folder} is a model's folder, with a {REPORT} of its own. Choose another --out.")
    taken = [name for name in names if (folder / name).exists()]
    if taken and not overwrite:
        raise CervixError(
            f"{folder} already holds {', '.join(taken)}. Choose another --out, or add --overwrite."
        )
    check_writable(folder)


def check_writable(folder: Path) -> None:
    """Raise an error now, and not after the work, if the folder cannot be made or written to."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise CervixError(f"{folder} cannot be written: {error.strerror}.") from error


def save(folder: Path, scores: dict[str, Any], texts: dict[str, str], overwrite: bool) -> None:
    """Write the scores, and each text under its name. No file is replaced until all are written."""
    texts = texts | {SCORES: json.dumps(scores, indent=1, ensure_ascii=False) + "\n"}
    check_free(folder, texts, overwrite)
    with ExitStack() as drafts:
        for name, text in texts.items():
            drafts.enter_context(atomic(folder / name)).write_bytes(text.encode("utf-8", "backslashreplace"))
