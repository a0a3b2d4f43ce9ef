"""`cervix run`: choose a profile, get what it needs, execute the notebooks, and write the report."""

import io
import os
import re
import shutil
import sys
import time
from collections import Counter
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from cervix_utils import files
from cervix_utils.data import download
from cervix_utils.data.datasets import DATASETS
from cervix_utils.data.finding import cell_images
from cervix_utils.data.survey import survey
from cervix_utils.errors import CervixError, Unavailable, name_some
from cervix_utils.profiles import PUBLISHED, Profile, profile_named
from cervix_utils.reporting.records import is_template, page_link, published_index
from cervix_utils.reporting.report import write_report
from cervix_utils.runner.execute import execute
from cervix_utils.runner.notebooks import notebooks, publish_findings, unsynced_edits
from cervix_utils.training.catalogue import pretrained_file

REBUILT = "Nothing was trained: these tables and figures are rebuilt from the published results."


def run(name: str | None, only: str | None, may_fall_back: bool, publish: bool) -> None:
    """Execute the notebooks and write the report.

    Parameters
    ----------
    name : str or None
        The profile, "published", or None for the profile that fits this machine.
    only : str or None
        The notebooks to run, such as "04,05". None runs all but the template for a user's own cells.
    may_fall_back : bool
        Whether to rebuild the published results if the cells or the pretrained weights cannot be had.
    publish : bool
        Whether to refresh the committed results, figures and notebook outputs afterwards.
    """
    began = time.monotonic()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot encode every sign that we print
        sys.stdout.reconfigure(errors="backslashreplace")
    sources = notebooks(only)
    if publish and not files.IN_CHECKOUT:
        raise CervixError("--publish rewrites the project's own files, so it needs a checkout of it.")
    templates = [source.stem for source in sources if is_template(source.stem)]
    if publish and templates:
        raise CervixError(f"{templates[0]} is for your own cells, and is never published.")
    if unsynced := [advice for source in sources if (advice := unsynced_edits(source))]:
        raise CervixError("\n".join(unsynced))

    notice = REBUILT
    if name != PUBLISHED:
        profile = _choose_profile(name, publish)
        if not profile.synthetic:
            _refuse_other_cells(files.data_folder())
        try:
            if len(templates) < len(sources):  # a template loads the cells that it names, and no others
                _get_ready(profile, with_weights=may_fall_back)
            name, notice = profile.name, ""
        except Unavailable as error:
            if not may_fall_back:
                raise
            name, notice = PUBLISHED, f"{REBUILT}\n{error}"
    if name == PUBLISHED and only is None:
        sources = _with_published_results(sources)

    out = files.out_folder(name)
    print(f"{notice}\nWriting to {out}".strip(), flush=True)
    execute(sources, name, out)
    report = write_report(out, notice)
    if templates and len(templates) == len(sources):  # the entry page is about the papers
        report = out / page_link(templates[0])
    if publish:
        _publish(sources, name, out)
    minutes = (time.monotonic() - began) / 60
    print(f"Done in {minutes:.1f} minutes. Open {report}\n{notice}".strip())


def check_versions(constraints: Path) -> None:
    """Refuse packages that are not at their pinned version. A build's label, such as +cpu, is free."""
    pins = re.findall(r"^([\w.-]+)==([\w.]+)", constraints.read_text("utf-8-sig"), re.MULTILINE)
    wrong = []
    for name, wanted in pins:
        with suppress(metadata.PackageNotFoundError):
            installed = metadata.version(name).partition("+")[0]
            if installed != wanted:
                wrong.append(f"{name} {installed}, not {wanted}")
    if wrong:
        raise CervixError(
            f"This environment has {name_some(wrong)}. Install with pip's --constraint {constraints}."
        )


def _choose_profile(name: str | None, publish: bool) -> Profile:
    """The profile of that name, or the one that fits this machine. It says which, and why."""
    if name:
        profile, why = profile_named(name), "as asked"
        if os.environ.get("CERVIX_DEVICE") or shutil.which("nvidia-smi"):  # else spare the wait for torch
            _check_device()
    elif _check_device().startswith("cuda"):
        profile, why = profile_named("paper"), "because this machine has a CUDA GPU"
    else:
        profile, why = profile_named("quick"), "because no CUDA GPU is in use"
    if publish and profile.synthetic:
        raise CervixError(f"Profile {profile.name} uses synthetic cells, which are never published.")
    print(f"Profile {profile.name}, {why}. All notebooks take {profile.duration}; stored runs are reused.")
    return profile


def _check_device() -> str:
    """The device that training will use. If a GPU cannot be used, this says why."""
    from cervix_utils.engine.devices import default_device, gpu_problems

    for problem in gpu_problems():
        print(problem)
    return default_device()


def _get_ready(profile: Profile, with_weights: bool) -> None:
    """Meet missing or damaged data now, not an hour in."""
    if not profile.synthetic:
        for name in DATASETS:
            _find_dataset(name, is_needed=name in profile.downloads)
    if with_weights:
        for model in {profile.a_model, profile.b_model}:
            pretrained_file(model)


def _refuse_other_cells(folder: Path) -> None:
    """A folder with images, but none of a public set, is the user's own. Nothing is downloaded into it."""
    if not folder.exists() or survey(folder):
        return
    if any(not file.problem for file in cell_images(folder, Counter())):
        titles = ", ".join(dataset.title for dataset in DATASETS.values())
        raise CervixError(
            f"{folder} holds images, but none of the public data sets ({titles}). Nothing was downloaded.\n"
            "To run the papers' studies on your own cells, use notebook 13: name them in the parameter cell "
            "of notebooks/13_your_turn.py, and run `cervix run --only 13` without --data.\n"
            "To check the papers, give --data a folder that has the public sets, or an empty one for them."
        )


def _with_published_results(sources: list[Path]) -> list[Path]:
    """The notebooks that can be rebuilt from results/. It names the others, such as a new one."""
    published = published_index()
    for source in sources:
        if source.stem not in published:
            print(f"Left out: {source.stem} has no published results.")
    return [source for source in sources if source.stem in published]


def _find_dataset(name: str, is_needed: bool) -> None:
    try:
        cells = download.load(name, files.data_folder(), download=is_needed)
        print(f"Found {cells}.", flush=True)
    except Unavailable as error:
        if is_needed:
            raise
        print(f"Left out: {error}")


def _publish(sources: list[Path], profile: str, out: Path) -> None:
    from cervix_utils.runner.publish import publish_outputs, publish_results

    print("Publishing to results/, figures/ and notebooks/")
    if profile != PUBLISHED:
        publish_results(sources, out)
    publish_findings(sources, out)
    publish_outputs()
