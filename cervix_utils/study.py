"""A notebook's starting point: it loads cells, computes jobs, and saves tables, figures and findings."""

import os
import warnings
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from safetensors.numpy import load_file

from cervix_utils import files
from cervix_utils.data import download, synthetic
from cervix_utils.data.cells import Cells
from cervix_utils.data.datasets import DATASETS
from cervix_utils.data.splits import Split
from cervix_utils.engine.entries import Entry, hardware_of
from cervix_utils.engine.jobs import Job
from cervix_utils.engine.scheduler import Engine
from cervix_utils.engine.store import Store
from cervix_utils.errors import CervixError, Unavailable
from cervix_utils.experiments.paper_b import PaperB
from cervix_utils.profiles import PUBLISHED, Profile, profile_named
from cervix_utils.reporting import display, plots, tables
from cervix_utils.reporting.display import say
from cervix_utils.reporting.provenance import Provenance
from cervix_utils.reporting.records import published_index, record_path
from cervix_utils.stats.statistics import Estimate, accuracy
from cervix_utils.training.catalogue import architecture, pretrained_file
from cervix_utils.training.recipes import Recipe
from cervix_utils.training.results import Result
from cervix_utils.training.runs import FromRun, Run, every_fold

NO_DATA_ADVICE = (
    "put it in that folder, or name its own folder in the variable CERVIX_DATA.\n"
    'To read the published results, which needs no data, set profile = "published" at the top'
)


class Study:
    """The cells, the engine and the outputs of one notebook.

    Folders and workers come from the CERVIX_* variables.

    Parameters
    ----------
    profile : str
        The size of the study: "smoke", "quick", "cpu" or "paper"; or "published" to read `results/`.
    notebook : str
        The name under which its record is saved.

    Examples
    --------
    >>> study = Study("quick", "my_study")
    >>> results = study.cross_validate(study.cells("herlev"), {"paper A": study.profile.paper_a})
    >>> study.table("scores", summarise(score_runs(results)), "Paper A's recipe, in percent.")
    >>> study.finish()
    """

    def __init__(self, profile: str, notebook: str) -> None:
        self.chosen = profile
        self.notebook = notebook
        self.out = files.out_folder(profile)
        self._published: dict[str, Any] | None = None
        if profile == PUBLISHED:
            if not (record := published_index().get(notebook)):
                raise CervixError(f"No results of {notebook} are published.")
            self._published, self.profile = record, Profile.from_json(record["profile"])
            store = Store(files.results_folder(), read_only=True, pinned=record["entries"])
        else:
            self.profile, store = profile_named(profile), Store(files.store_folder())
        workers = os.environ.get("CERVIX_WORKERS", "")
        if workers and not (workers.isdigit() and int(workers)):
            raise CervixError(f"CERVIX_WORKERS is a number from 1 up, not {workers!r}.")
        self.engine = Engine(store, int(workers) if workers else None, os.environ.get("CERVIX_SCHEDULER"))
        weakref.finalize(self, self.engine.close)
        self._cells: dict[str, Cells] = {}
        self._results: dict[str, Result] = {}
        self.record: dict[str, Any] = {"profile": asdict(self.profile)}
        self.record |= {"datasets": {}, "items": {}, "findings": {}, "headlines": {}}
        warnings.filterwarnings("ignore", "IProgress not found")  # from the hub; our progress is plain text
        plots.use_theme()
        source = ", read from the published results" if self._published else ""
        marked = " **The cells are synthetic: no figure here says anything about real ones.**"
        say(f"Profile `{self.profile.name}`{source}.{marked if self.profile.synthetic else ''}")

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Study holds workers and results")

    # ---- cells

    def cells(
        self,
        name: str | Path,
        labels: str | Path | None = None,
        *,
        pixel_size: float | None = None,
        cell_size: float | None = None,
        merge: Sequence[str] = (),
        class_level: int | None = None,
    ) -> Cells:
        """A public data set, or cells of your own.

        Parameters
        ----------
        name : str or Path
            "herlev", "sipakmed" or "cric", which is downloaded if the profile allows that. Anything else is
            a path: a folder, an archive, or a labels file with its images in or below its own folder.
        labels : path, optional
            A labels file, or marks, for the images at that path.
        pixel_size, cell_size, merge, class_level : optional
            How to read a path, as for `train`.

        Returns
        -------
        Cells
            Those of a path have the groups "group". Images that are no cell are named, and left out.

        Examples
        --------
        >>> herlev = study.cells("herlev")
        >>> mine = study.cells("my-cells", labels="labels.csv")
        """
        options = {
            "pixel_size": pixel_size,
            "cell_size": cell_size,
            "merge": merge,
            "class_level": class_level,
        }
        if isinstance(name, str) and name.lower() in DATASETS:
            if labels or any(options.values()):
                raise CervixError(
                    f"{name} is a public set, and takes no options. For a folder, write ./{name}"
                )
            name = name.lower()
            if name not in self._cells:
                self.record["datasets"][name] = None
                self._cells[name], self.record["datasets"][name] = self._load(name)
            return self._cells[name]
        return self._load_own(name, labels, options)

    def optional_cells(self, name: str) -> Cells | None:
        """None, with a note, if the data set is not at hand and the profile does not download it.

        Examples
        --------
        >>> if sipakmed := study.optional_cells("sipakmed"):
        ...     print(len(sipakmed))
        """
        try:
            return self.cells(name)
        except Unavailable as error:
            if name in self.profile.downloads:
                raise
            say(f"**Left out:** {error}")
            return None

    def _load(self, name: str) -> tuple[Cells, str]:
        store = self.engine.store
        if self._published:
            stored = self._published["datasets"].get(name)
            if not (entry := stored and store.read(stored)):
                raise Unavailable(f"The published results of this notebook do not hold {name}.")
            return Cells(name, entry.table, has_pixels=False), entry.name
        if self.profile.synthetic:
            cells = synthetic.generate(name, per_class=24)
        else:
            may_download = name in self.profile.downloads
            cells = download.load(name, files.data_folder(), may_download, NO_DATA_ADVICE)
        return cells, self._store_manifest(cells)

    def _load_own(self, path: str | Path, labels: str | Path | None, options: dict[str, Any]) -> Cells:
        """They are read afresh each time, since their files may have changed."""
        from cervix_utils.data import own_cells

        if self._published:
            raise CervixError(f"Published results hold only {', '.join(DATASETS)}, and not {str(path)!r}.")
        cells, notes = own_cells.load(path, labels, **options)
        if self.profile.synthetic:
            notes.append(f"These cells are your own, but profile {self.profile.name} trains toy networks.")
        for note in notes:
            display.show(note)
        self._cells[str(path)], self.record["datasets"][str(path)] = cells, self._store_manifest(cells)
        return cells

    def _store_manifest(self, cells: Cells) -> str:
        """Keep the list of the cells beside their results, and return its entry's name."""
        content = files.digest(cells.manifest.to_dict("list"))
        entry = Entry("cells", {"dataset": cells.name, "manifest": content}, 0, cells.manifest, {}, {})
        if not self.engine.store.read(entry.name):
            self.engine.store.write(entry)
        return entry.name

    # ---- computing

    def compute[Label](self, jobs: Mapping[Label, Sequence[Job]]) -> dict[Label, list[Result]]:
        """Get the results of jobs. Only what the store lacks is computed.

        Parameters
        ----------
        jobs : dict of lists of jobs
            Under any labels. All are handed to the workers at once.

        Returns
        -------
        dict of lists of Result
            Under the same labels, and in the same order.

        Examples
        --------
        >>> results = study.compute({"paper A": every_fold(herlev, 2, Split("batch", 5), recipe)})
        """
        flat = [job for group in jobs.values() for job in group]
        for job, entry in zip(flat, self.engine.complete(flat), strict=True):
            self._results[job.name] = Result(job, entry)
        return {label: [self._results[job.name] for job in group] for label, group in jobs.items()}

    def cross_validate[Label](
        self,
        cells: Cells,
        recipes: Mapping[Label, Recipe | PaperB],
        seeds: int = 1,
        split: Split | None = None,
        *,
        classes: int | None = None,
        splits: int = 1,
    ) -> dict[Label, list[Result]]:
        """Train and score several methods on the same folds.

        Parameters
        ----------
        cells : Cells
        recipes : dict of Recipe or PaperB
            A `PaperB` runs all its three steps, and gives the results of its SVMs.
        seeds, splits : int
            How often each fold is trained, and how often the folds are drawn, as in `every_fold`.
        split : Split, optional
            By default, the profile's number of folds: by cell for a public set, as in the papers, and by
            group for cells from a path.
        classes : int, optional
            The task. By default, the one with the fewest classes.

        Returns
        -------
        dict of lists of Result

        Examples
        --------
        >>> results = study.cross_validate(herlev, {"A": study.profile.paper_a, "B": study.profile.paper_b})
        >>> accuracy(outcomes(results["B"]))
        """
        split = split or Split("group" if cells.own else "cell", self.profile.folds)
        classes = classes or min(cells.dataset.tasks)
        runs = {}
        for name, recipe in recipes.items():
            if isinstance(recipe, PaperB):
                runs[name] = recipe.runs(cells, classes, split, seeds, splits)
            else:
                runs[name] = every_fold(cells, classes, split, recipe, seeds, splits=splits)
        results = self.compute(runs)
        for name, method in recipes.items():
            if isinstance(method, PaperB):
                results[name] = method.complete(runs[name], lambda jobs: self.compute({"B": jobs})["B"])
        return results

    @cached_property
    def hardware(self) -> str:
        """The device and precision on which costs are measured: the workers', or the published ones."""
        if self._published:
            for name in self._published["entries"]:
                if name.startswith("cost-") and (entry := self.engine.store.read(name)):
                    return hardware_of(entry.provenance)
            raise CervixError("The published results of this notebook hold no costs.")
        return self.engine.hardware()

    def can_train(self, runs: Sequence[Run]) -> bool:
        """Whether the runs are stored, or their pretrained weights can be had.

        Examples
        --------
        >>> if study.can_train(runs):
        ...     results = study.compute({"AlexNet": runs})
        """
        missing = {run.recipe.model for run in runs if not self.engine.store.find(run)}
        if self._published:
            return not missing
        try:
            for model in missing:
                pretrained_file(model)
        except Unavailable:
            return False
        return True

    def kept(self, result: Result, what: str) -> np.ndarray:
        """An array that a job keeps on this machine only. The job is computed again if it is not here.

        Parameters
        ----------
        result : Result
        what : {"features", "maps"}

        Examples
        --------
        >>> maps = study.kept(explained, "maps")
        """
        self.engine.ensure_kept([result.job])
        return load_file(str(self.engine.store.kept(result.job, what)))[what]

    # ---- reporting

    def table(
        self,
        name: str,
        table: pd.DataFrame,
        caption: str,
        source: Any = None,
        show: Mapping[str, str] | None = None,
        best: Hashable | None = None,
    ) -> None:
        """Show a table, and save it as CSV and LaTeX.

        Parameters
        ----------
        name : str
            The files' name, without an ending.
        table : DataFrame
            Columns `x_low` and `x_high` are shown as the interval of `x`.
        caption : str
        source : optional
            The results, cells or provenances that it rests on, in any nesting of lists and dicts.
            By default, all results so far.
        show : dict, optional
            The columns to display, each with its heading. One with no values is left out. The CSV has all.
        best : optional
            The label of a row to set in bold.

        Examples
        --------
        >>> study.table("scores", scores, "Scores in percent.", show={"config": "recipe", "auc": "AUC"})
        """
        provenance = self.provenance(source)
        html, text = tables.save(self.out / "tables" / name, table, caption, provenance, show, best)
        self._item(name, caption, provenance, html=html)
        display.show(text, html=html, item=name)

    def figure(self, name: str, figure: Figure, caption: str, source: Any = None) -> None:
        """Show a figure, and save it as PNG and PDF. The parameters are as for `table`.

        Examples
        --------
        >>> study.figure("gains", plots.intervals(gains, "points"), "The gain of each method.")
        """
        provenance = self.provenance(source)
        png = plots.save(self.out / "figures" / name, figure, provenance.stamp())
        self._item(name, caption, provenance)
        display.show(f"Saved figures/{png.name}", png=png.read_bytes(), item=name)
        display.show(f"*{caption}*", markdown=f"*{caption}*", item=name)

    def finding(self, claim: str, estimate: Estimate | float, source: Any = None) -> None:
        """Record our measurement of one of the papers' claims, for the scorecard.

        Parameters
        ----------
        claim : str
            Its id in papers.toml.
        estimate : Estimate or float
        source : optional
            As for `table`. Every run in it must meet the claim's needs, so name only those that were used.

        Examples
        --------
        >>> study.finding("a_flip", accuracy(outcomes(results["flip"])), results["flip"])
        """
        if not isinstance(estimate, Estimate):
            estimate = Estimate(float(estimate))
        self.record["findings"][claim] = estimate._asdict() | {"provenance": asdict(self.provenance(source))}

    def headline(
        self,
        cells: Cells,
        classes: int,
        split: str,
        recipe: str,
        outcomes: pd.DataFrame,
        source: Any,
        trained_on: Cells | None = None,
    ) -> None:
        """Record a row of headline.csv: the accuracy of a recipe on a task and a split.

        Parameters
        ----------
        cells : Cells
            The set that was scored.
        classes : int
            The task.
        split, recipe : str
            Their names in the row, such as "batch" and "paper_a".
        outcomes : DataFrame
            The recipe's predictions.
        source
            As for `table`.
        trained_on : Cells, optional
            For the split "transfer", the set that the model learned from.

        Examples
        --------
        >>> study.headline(herlev, 2, "transfer", "ours", predictions, results, trained_on=sipakmed)
        """
        provenance = self.provenance(source)
        row = {"dataset": cells.name, "classes": classes, "split": split, "recipe": recipe}
        if trained_on is not None:
            row["trained_on"] = trained_on.name
        key = files.digest([row, provenance.sizes])
        row |= accuracy(outcomes).columns("accuracy")
        row |= accuracy(outcomes, balanced=True).columns("balanced_accuracy")
        self.record["headlines"][key] = row | provenance.columns() | {"provenance": asdict(provenance)}

    def finish(self) -> None:
        """Stop the workers, and leave a record for the report, the scorecard and `--publish`."""
        self.engine.close()
        names = {entry.name for entry in self.engine.served.values()}
        names |= {name for name in self.record["datasets"].values() if name}
        self.record |= {"entries": sorted(names), "computed": self.engine.computed}
        files.write_json(record_path(self.out, self.notebook), self.record)

    def provenance(self, source: Any = None) -> Provenance:
        """The profile, data, models, sizes, epochs, seeds and devices of a `source`, as `table` takes it."""
        parts = list(_flatten(self._results if source is None else source))
        given = [part for part in parts if isinstance(part, Provenance)]
        if parts and len(given) == len(parts):
            return Provenance.merge(given)
        results = [part for part in parts if isinstance(part, Result)]
        runs = [result.run for result in results if isinstance(result.job, Run | FromRun)]
        jobs = [result.job for result in results]
        cells = [part for part in parts if isinstance(part, Cells)] + [run.cells for run in runs]
        cells += [job.target for job in jobs if hasattr(job, "target")]
        cells = cells or list(self._cells.values())
        are_all_own = bool(cells) and all(each.own for each in cells)  # no profile replaces those
        measured = Provenance(
            profiles=[self.profile.name],
            data=[repr(each) for each in cells],
            models=[architecture(run.recipe.model).title for run in runs],
            sizes=[run.recipe.size for run in runs] + [job.size for job in jobs if hasattr(job, "size")],
            epochs=[run.length for run in runs],
            seeds=[len({run.seed for run in runs})] if runs else [],
            devices=[hardware_of(result.entry.provenance) for result in results],
            synthetic=self.profile.synthetic and not are_all_own,
        )
        return Provenance.merge([measured, *given])

    def _item(self, name: str, caption: str, provenance: Provenance, html: str = "") -> None:
        self.record["items"][name] = {"caption": caption, "stamp": provenance.stamp(), "html": html}


def _flatten(source: Any) -> Iterator[Result | Cells | Provenance]:
    if isinstance(source, Result | Cells | Provenance):
        yield source
    else:
        for part in source.values() if isinstance(source, Mapping) else source:
            yield from _flatten(part)
