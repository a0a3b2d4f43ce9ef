"""Execute the notebooks through papermill, for `cervix run`."""

import logging
import os
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import joblib

from cervix_utils import files
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError
from cervix_utils.profiles import PUBLISHED
from cervix_utils.reporting.records import executed_path, is_scorecard, read_records
from cervix_utils.runner.notebooks import is_as_published, seal
from cervix_utils.runner.progress import Progress

KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
LANES = min(joblib.cpu_count(), 4)  # how many notebooks may run side by side


def execute(sources: list[Path], profile: str, out: Path) -> None:
    """Run each notebook into `out/notebooks`, with this environment's Python and one progress display.

    A notebook that has been edited and fails does not stop the others. Its error is raised at the end.
    """
    # Notebooks that only read the store go side by side. The others train on every core, so take turns.
    reading = [source for source in sources if _only_reads(source, profile, out)]
    training = [source for source in sources if source not in reading]
    training.sort(key=lambda source: is_scorecard(source.stem))
    failures = []

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        _describe_kernel(scratch)
        progress = Progress(scratch / "progress")
        settings = {"JUPYTER_PATH": folder, "CERVIX_OUT": str(out), "CERVIX_PROGRESS": str(progress.file)}

        def run(source: Path) -> None:
            try:
                _papermill(source, profile, executed_path(out, source.stem), scratch)
                computed = seal(source, profile, out, executed=True)["computed"]
                progress.say(f"{source.stem}: done, {computed or 'no'} jobs computed")
            except CervixError as error:
                if isinstance(error, _Killed) or is_as_published(source):
                    raise
                progress.say(f"{source.stem}: failed")
                failures.append(str(error))

        with patch.dict(os.environ, settings):
            with progress.showing("Rebuilding from stored results"), ThreadPoolExecutor(LANES) as pool:
                list(pool.map(run, reading))  # reading the results raises any error
            for number, source in enumerate(training, start=len(reading) + 1):
                with progress.showing(f"[{number}/{len(sources)}] {source.stem}"):
                    run(source)
    if failures:
        raise CervixError("\n".join(failures))


class _Killed(CervixError):
    """A notebook's process was ended from outside."""


def _describe_kernel(scratch: Path) -> None:
    """Tell Jupyter of a kernel with this Python. The one that a notebook names may be another's."""
    quiet = "--log-level=CRITICAL"  # a kernel logs its own shutdown as an error
    argv = [sys.executable, "-m", "ipykernel_launcher", quiet, "-f", "{connection_file}"]
    files.write_json(scratch / "kernels/cervix/kernel.json", KERNELSPEC | {"argv": argv})


def _only_reads(source: Path, profile: str, out: Path) -> bool:
    """Whether all the results of the notebook's last run are stored."""
    if is_scorecard(source.stem):
        return False
    if profile == PUBLISHED:
        return True
    record = read_records(out).get(source.stem)
    if record is None or record["profile"]["name"] != profile:
        return False
    return set(record["entries"]) <= set(Store(files.store_folder()).names())


def _sets_profile(cell: Any) -> bool:
    """Papermill's own reading of this cell skips any line with a second `=`, even in a comment."""
    is_tagged = "parameters" in cell.metadata.get("tags", [])
    return is_tagged and re.search(r"^profile\s*(:.*)?=", cell.source, re.MULTILINE) is not None


def _papermill(source: Path, profile: str, target: Path, scratch: Path) -> None:
    """Execute one notebook under the profile, and save it with its outputs as `target`."""
    import jupytext
    import nbformat
    import papermill
    from nbclient.exceptions import DeadKernelError

    notebook = jupytext.read(source)
    notebook.metadata.pop("jupytext", None)  # the executed copy is paired with nothing
    nbformat.write(notebook, scratch / target.name)
    if not any(map(_sets_profile, notebook.cells)):  # papermill would only warn
        raise CervixError(f'{source.name} has no cell tagged "parameters" that sets `profile`.')
    target.parent.mkdir(parents=True, exist_ok=True)
    for name in ("papermill", "asyncio"):  # they would repeat, as a traceback, what we say below
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        executed = papermill.execute_notebook(
            scratch / target.name,
            target,
            {"profile": profile},
            kernel_name="cervix",
            language="python",
            progress_bar=False,
            start_timeout=300,
            request_save_on_cell_execute=False,
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        if error.ename in ("KeyboardInterrupt", "Stopped"):
            raise KeyboardInterrupt from None
        if error.ename == "Retrained":  # each time, one more batch of runs has its files again
            return _papermill(source, profile, target, scratch)
        cause = error.evalue
        if error.ename not in ("CervixError", "Unavailable"):
            cause = f"{error.ename}: {cause}\nThe traceback is in {target}."
        raise CervixError(f"{source.stem} stopped. {cause}") from None
    except DeadKernelError:
        raise _Killed(f"{source.stem} was stopped. Finished runs are stored: run it again.") from None
    executed.metadata.kernelspec = KERNELSPEC
    nbformat.write(executed, target)
