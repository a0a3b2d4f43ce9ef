"""Refresh results/, figures/, the committed notebook outputs and the quoted figures from a finished run."""

import shutil
import tempfile
from pathlib import Path

import jupytext
import nbformat

from cervix_utils import files
from cervix_utils.engine.entries import Entry, write_entry
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError
from cervix_utils.profiles import PUBLISHED
from cervix_utils.reporting import quotes
from cervix_utils.reporting.records import (
    executed_path,
    index_path,
    kept_entries,
    published_index,
    read_records,
)
from cervix_utils.runner.execute import execute
from cervix_utils.runner.notebooks import Record, notebooks


def publish_results(sources: list[Path], out: Path) -> None:
    """Copy the notebooks' entries to results/. A smaller study never replaces a larger one."""
    index, records = published_index(), read_records(out)
    store = Store(files.store_folder(), read_only=True)
    results = Store(files.results_folder())
    new_records = {}
    for source in sources:
        new, old = records[source.stem], index.get(source.stem)
        if old and _size(new) < _size(old):
            print(f"{source.stem}: kept the published {old['profile']['name']} results, which are larger.")
        else:
            new_records[source.stem] = {part: new[part] for part in ("profile", "datasets", "entries")}

    staying = {name: record for name, record in index.items() if name not in new_records}
    changed = _changed_entries(_entry_names(new_records), store, results, staying)
    for entry in _kept_but_absent(store, results) + changed:
        write_entry(results.path(entry.name), entry)
    files.write_json(index_path(), dict(sorted((index | new_records).items())))
    for name in _entry_names(index) - _entry_names(index | new_records) - set(kept_entries()):
        unused = results.read(name)
        if unused and not unused.is_from_a_gpu:  # few can make those again, so they stay for `store merge`
            results.path(name).unlink()


def _kept_but_absent(store: Store, results: Store) -> list[Entry]:
    """The entries of results/kept.json that have yet to be copied there."""
    absent = []
    for name in sorted(set(kept_entries()) - set(results.names())):
        entry = store.read(name)
        if entry is None:
            raise CervixError(f"results/kept.json lists {name}, which is in neither results/ nor the store.")
        absent.append(entry)
    return absent


def _size(record: Record) -> tuple[int, int]:
    """A study is larger by its profile, and then by its number of data sets."""
    return record["profile"]["rank"], sum(map(bool, record["datasets"].values()))


def _entry_names(records: dict[str, Record]) -> set[str]:
    return {name for record in records.values() for name in record["entries"]}


def _changed_entries(
    names: set[str], store: Store, results: Store, staying: dict[str, Record]
) -> list[Entry]:
    """The entries that results/ lacks, or holds from another training. No `staying` notebook may lose one."""
    changed = []
    for name in sorted(names):
        entry, published = store.read(name), results.read(name)
        if entry is None:
            raise CervixError(f"{name} is missing from the store. Run its notebook again.")
        if published and published.fingerprint == entry.fingerprint:
            continue
        if others := [notebook for notebook, record in staying.items() if name in record["entries"]]:
            raise CervixError(
                f"Another training of {name} is published for {', '.join(others)}. "
                "Add those to --only, so that all rest on the same one."
            )
        changed.append(entry)
    return changed


def publish_outputs() -> None:
    """Rebuild from results/ alone. It has no pixels, so nothing that is committed can show a cell."""
    sources = [source for source in notebooks() if source.stem in published_index()]
    with tempfile.TemporaryDirectory() as folder:
        out, figures = Path(folder), files.PROJECT / "figures"
        execute(sources, PUBLISHED, out)
        for old in [path for ending in ("png", "pdf", "csv", "tex") for path in figures.rglob(f"*.{ending}")]:
            old.unlink()
        shutil.copytree(out / "figures", figures, dirs_exist_ok=True)
        shutil.copytree(out / "tables", figures / "tables", dirs_exist_ok=True)
        for source in sources:
            _pair(source, executed_path(out, source.stem))
    for page in quotes.pages():
        page.write_text(quotes.refreshed(page.read_text("utf-8"), figures / "tables"), "utf-8")


def _pair(source: Path, executed: Path) -> None:
    """The source's own cells with the executed outputs, and nothing that changes from run to run."""
    notebook = jupytext.read(source)
    ran = nbformat.read(executed, 4).cells
    ran = [cell for cell in ran if "injected-parameters" not in cell.metadata.get("tags", [])]
    count = 0
    for number, (cell, done) in enumerate(zip(notebook.cells, ran, strict=True)):
        cell.id = f"cell-{number}"
        if cell.cell_type == "code":
            cell.execution_count = count = count + 1
            cell.outputs = [output for output in done.outputs if output.get("name") != "stderr"]
            for output in cell.outputs:
                if "execution_count" in output:
                    output.execution_count = count
    nbformat.write(notebook, source.with_suffix(".ipynb"))
    source.touch()  # jupytext refuses a pair whose notebook is newer than its script
