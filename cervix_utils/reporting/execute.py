"""Execute the notebooks: through papermill for `cervix run`, and as scripts for the scorecard."""

import logging
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import joblib
from rich.console import Console
from rich.text import Text

from cervix_utils import files
from cervix_utils.errors import CervixError
from cervix_utils.reporting.records import published_index, read_records, record_path
from cervix_utils.training.profiles import PUBLISHED
from cervix_utils.training.store import Store

KERNELSPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
LANES = min(joblib.cpu_count(), 4)
LOG_EVERY_S = 30  # where there is no terminal to redraw


def notebooks(only: str | None = None) -> list[Path]:
    """All the notebooks, or those in a list such as "04,05"."""
    every = {path.stem: path for path in sorted((files.PROJECT / "notebooks").glob("[0-9][0-9]_*.py"))}
    if only is None:
        return list(every.values())
    chosen = set()
    for word in only.replace(",", " ").split() or [only]:
        matches = [path for name, path in every.items() if Path(word).stem.zfill(2) in (name, name[:2])]
        if not matches:
            raise CervixError(f"There is no notebook {word!r}. Choose from {', '.join(every)}.")
        chosen.update(matches)
    return sorted(chosen)


def execute(sources: list[Path], profile: str, out: Path) -> None:
    """Run each notebook into `out/notebooks`, with this environment's Python and one progress display."""
    console = Console(highlight=False, soft_wrap=True)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        quiet = "--log-level=CRITICAL"  # a kernel logs its own shutdown as an error
        argv = [sys.executable, "-m", "ipykernel_launcher", quiet, "-f", "{connection_file}"]
        files.write_json(scratch / "kernels/cervix/kernel.json", KERNELSPEC | {"argv": argv})
        progress = scratch / "progress"
        settings = {"JUPYTER_PATH": folder, "CERVIX_OUT": str(out), "CERVIX_PROGRESS": str(progress)}

        def run(source: Path) -> None:
            _papermill(source, profile, out / "notebooks" / f"{source.stem}.ipynb", scratch)
            computed = _seal(source, profile, out)["computed"]
            console.print(f"{source.stem}: done, {computed or 'no'} jobs computed", markup=False)

        # Notebooks that only read the store go side by side. The others train on every core, so take turns.
        light = [source for source in sources if _only_reads(source, profile, out)]
        with patch.dict(os.environ, settings):
            with (
                _showing(console, "Rebuilding from stored results", progress),
                ThreadPoolExecutor(LANES) as pool,
            ):
                list(pool.map(run, light))
            for source in (source for source in sources if source not in light):
                progress.write_bytes(b"")
                with _showing(
                    console, f"[{sources.index(source) + 1}/{len(sources)}] {source.stem}", progress
                ):
                    run(source)


def _only_reads(source: Path, profile: str, out: Path) -> bool:
    """Whether its last run's results are all stored. The scorecard waits for the others in any case."""
    if "scorecard" in source.stem or profile == PUBLISHED:
        return "scorecard" not in source.stem
    record, stored = read_records(out).get(source.stem), set(Store(files.store_folder()).names())
    return record is not None and record["profile"]["name"] == profile and stored >= set(record["entries"])


def _papermill(source: Path, profile: str, target: Path, scratch: Path) -> None:
    import jupytext
    import nbformat
    import papermill
    from nbclient.exceptions import DeadKernelError

    notebook = jupytext.read(source)
    notebook.metadata.pop("jupytext", None)  # the executed copy is paired with nothing
    nbformat.write(notebook, scratch / target.name)
    if "profile" not in papermill.inspect_notebook(scratch / target.name):  # papermill would only warn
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
            progress_bar=False,
            start_timeout=300,
            request_save_on_cell_execute=False,
            stderr_file=sys.stderr,
        )
    except papermill.PapermillExecutionError as error:
        if error.ename == "KeyboardInterrupt":
            raise KeyboardInterrupt from None
        ours = error.ename in ("CervixError", "Unavailable")
        cause = error.evalue if ours else f"{error.ename}: {error.evalue}\nThe traceback is in {target}."
        raise CervixError(f"{source.stem} stopped. {cause}") from None
    except DeadKernelError:
        raise CervixError(f"{source.stem} was stopped. Finished runs are stored: run it again.") from None
    executed.metadata.kernelspec = KERNELSPEC
    nbformat.write(executed, target)


@contextmanager
def _showing(console: Console, title: str, progress: Path) -> Iterator[None]:
    """Show the last line that the notebook's engine wrote to `progress`."""
    done = threading.Event()

    def follow() -> None:
        while not done.wait(0.5 if console.is_terminal else LOG_EVERY_S):
            written = progress.read_text("utf-8", "replace").strip() if progress.exists() else ""
            line = Text(f"{title}: {written.splitlines()[-1] if written else 'running'}")
            if console.is_terminal:
                status.update(line)
            else:
                console.print(line)

    with console.status(Text(title)) as status:
        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            done.set()
            follower.join()


def _signature(source: Path, profile: str) -> str:
    code = [source, *sorted(files.PACKAGE.rglob("*.py"))]
    places = [str(files.data_folder()), str(files.store_folder())]
    texts = [path.read_text(encoding="utf-8") for path in code]
    return files.digest([profile, places, published_index().get(source.stem), texts])


def _seal(source: Path, profile: str, out: Path) -> dict[str, Any]:
    """Mark a record as that of the notebook as it stands on disk, not of one edited in a browser."""
    path = record_path(out, source.stem)
    record = files.read_json(path) | {"signature": _signature(source, profile)}
    files.write_json(path, record)
    return record


def records_of_others(notebook: str, profile: str, datasets: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The record of every other notebook. One that has not run on this code and data is run first."""
    out = files.out_folder(profile)
    stored, records = read_records(out), {}
    for source in (path for path in notebooks() if path.stem != notebook):
        record = stored.get(source.stem, {})
        same_data = all(datasets.get(name, used) == used for name, used in record.get("datasets", {}).items())
        if not same_data or record.get("signature") != _signature(source, profile):
            print(f"Running {source.stem} first")
            settings = os.environ | {"CERVIX_PROFILE": profile, "MPLBACKEND": "agg"}
            ran = subprocess.run([sys.executable, source], env=settings, capture_output=True, text=True)
            if ran.returncode:
                raise CervixError(f"{source.stem} stopped:\n{ran.stderr[-2000:]}")
            record = _seal(source, profile, out)
        records[source.stem] = record
    return records
