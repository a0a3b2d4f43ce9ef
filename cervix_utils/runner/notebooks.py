"""The notebooks' source files, and the record that each leaves for the scorecard."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from cervix_utils import files
from cervix_utils.errors import CervixError
from cervix_utils.profiles import PUBLISHED
from cervix_utils.reporting.records import is_template, published_index, read_records, record_path

Record = dict[str, Any]


def notebooks(only: str | None = None) -> list[Path]:
    """The `.py` files of the notebooks in a list such as "04,05". By default, of all but templates."""
    sources = sorted((files.PROJECT / "notebooks").glob("[0-9][0-9]_*.py"))
    if only is None:
        return [source for source in sources if not is_template(source.stem)]
    chosen = set()
    for word in only.replace(",", " ").split() or [only]:
        name_or_number = Path(word).stem.zfill(2)
        matches = [source for source in sources if name_or_number in (source.stem, source.stem[:2])]
        if not matches:
            names = ", ".join(source.stem for source in sources)
            raise CervixError(f"There is no notebook {word!r}. Choose from {names}.")
        chosen.update(matches)
    return sorted(chosen)


def unsynced_edits(source: Path) -> str:
    """What to do if the `.ipynb` beside a source is newer and has other cells. Otherwise nothing."""
    paired = source.with_suffix(".ipynb")
    if not paired.exists() or paired.stat().st_mtime <= source.stat().st_mtime:
        return ""
    with suppress(ValueError):  # a file that does not open differs too
        if _cells(paired) == _cells(source):
            return ""
    return (
        f"{paired.name} has edits that are not in {source.name}, which is the file that runs. "
        f'To take them over, run: jupytext --sync "{paired}". To do without them, save {source.name} again.'
    )


def records_of_others(notebook: str, profile: str, datasets: dict[str, Any]) -> dict[str, Record]:
    """The record of every other notebook. One that has not run on this code and data is run first.

    An edit to another notebook, such as a saved exercise, never stops this one. If the edited notebook
    fails, its published findings stand in. A note says which of the two was used.

    Parameters
    ----------
    notebook : str
        The name of the notebook that asks, such as "11_scorecard".
    profile : str
        The profile's name, or "published".
    datasets : dict
        The data sets of the asking notebook's record. A record of other data is not used.

    Returns
    -------
    dict
        Each notebook's record, with its `profile`, `findings` and `headlines`, under the notebook's name.

    Examples
    --------
    >>> records = records_of_others(study.notebook, "published", study.record["datasets"])
    >>> records["03_class_weighting"]["findings"]["a_case4"]
    """
    out, published = files.out_folder(profile), _published_findings()
    earlier, records = read_records(out), {}
    for source in notebooks():
        name = source.stem
        if name == notebook:
            continue
        if advice := unsynced_edits(source):
            _note(advice)
        try:
            is_current = _is_current(earlier.get(name, {}), source, profile, datasets)
            records[name] = earlier[name] if is_current else _run_as_script(source, profile, out)
        except CervixError as error:
            if is_as_published(source):
                raise
            outcome = "Its published findings are used." if name in published else "It is left out."
            _note(f"{name} is not as published, and stopped ({_last_line(error)}). {outcome}")
            if name in published:
                records[name] = published[name]
        else:
            if name in published and not is_as_published(source):
                _note(f"{name} has been edited since it was published. Its findings are used as edited.")
    return records


def seal(source: Path, profile: str, out: Path, executed: bool = False) -> Record:
    """Mark a new record as that of the notebook as it stands on disk, not of one edited in a browser.

    `executed` says that the same run has left a copy of the notebook with its outputs, for the report.
    """
    record, signature = read_records(out).get(source.stem), _signature(source, profile)
    if record is None or record.get("signature", signature) != signature:  # an earlier version left it
        raise CervixError(f"{source.name} ended without a call of study.finish().")
    record |= {"signature": signature, "executed": executed}
    files.write_json(record_path(out, source.stem), record)
    return record


def is_as_published(source: Path) -> bool:
    """Whether a notebook's cells are those from which its findings were published."""
    return _published_findings().get(source.stem, {}).get("cells") == _cells_digest(source)


def publish_findings(sources: list[Path], out: Path) -> None:
    """Keep in results/ what the notebooks found, for the day on which an edit stops one of them."""
    findings, index, records = _published_findings(), published_index(), read_records(out)
    for source in sources:
        record, published = records[source.stem], index.get(source.stem)
        if not published or record["profile"]["name"] != published["profile"]["name"]:
            continue
        if set(record["entries"]) <= set(published["entries"]):
            parts = record.keys() - {"items", "entries", "computed", "signature", "executed"}
            findings[source.stem] = {part: record[part] for part in sorted(parts)}
            findings[source.stem]["cells"] = _cells_digest(source)
    files.write_json(_findings_path(), {name: findings[name] for name in index if name in findings})


def _findings_path() -> Path:
    return files.results_folder() / "findings.json"


def _published_findings() -> dict[str, Record]:
    return files.read_json(_findings_path()) if _findings_path().exists() else {}


def _is_current(record: Record, source: Path, profile: str, datasets: dict[str, Any]) -> bool:
    """Whether a record comes from this very code, and from the same copies of the data sets."""
    if record.get("signature") != _signature(source, profile):
        return False
    if profile == PUBLISHED:  # the signature covers the data sets that were published with the notebook
        return True
    used = record.get("datasets", {})
    return all(used[name] == datasets[name] for name in used.keys() & datasets.keys())


def _signature(source: Path, profile: str) -> str:
    code = [files.sha256_of(path) for path in (source, *sorted(files.PACKAGE.rglob("*.py")))]
    folders = [str(files.data_folder()), str(files.store_folder())]
    return files.digest([profile, folders, published_index().get(source.stem), code])


def _run_as_script(source: Path, profile: str, out: Path) -> Record:
    print(f"Running {source.stem} first")
    # On Windows a pipe has the locale's encoding, in which a notebook could not print such signs as √.
    settings = os.environ | {"CERVIX_PROFILE": profile, "MPLBACKEND": "agg", "PYTHONIOENCODING": "utf-8"}
    command = [sys.executable, str(source)]
    ran = subprocess.run(command, env=settings, capture_output=True, encoding="utf-8", errors="replace")
    if ran.returncode:
        raise CervixError(f"{source.stem} stopped:\n{ran.stderr[-2000:]}")
    return seal(source, profile, out)


def _cells(path: Path) -> list[tuple[str, str]]:
    import jupytext

    cells = jupytext.read(path).cells
    return [(cell.cell_type, cell.source.strip()) for cell in cells if cell.source.strip()]


def _cells_digest(source: Path) -> str:
    """It passes over the header and the spacing between cells, which saving in Jupyter may rewrite."""
    _header, _, cells = source.read_text("utf-8", "replace").partition("# %%")
    return files.digest([line for line in cells.splitlines() if line and not line.startswith("# %%")])


def _last_line(error: CervixError) -> str:
    """The end of a traceback, where the cause stands."""
    line = str(error).strip().splitlines()[-1]
    return line.rpartition("CervixError: ")[2].rstrip(".")


def _note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
