"""The options of `run`, `cache` and `store merge`."""

from pathlib import Path
from typing import Annotated

import typer

from cervix_utils.cli.options import Device, Workers, resumable, set_variables
from cervix_utils.errors import CervixError


def run(
    profile: Annotated[
        str | None,
        typer.Option(help="paper, cpu, quick or smoke. Default: paper with a CUDA GPU, else quick."),
    ] = None,
    only: Annotated[
        str | None,
        typer.Option(help="The notebooks to run, such as 04,05. Default: all but 13, the template."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="The folder that holds the data sets, or is to get them.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Default: outputs/<profile>.")] = None,
    from_results: Annotated[
        bool, typer.Option("--from-results", help="Rebuild from the published results: no data, no training.")
    ] = False,
    publish: Annotated[
        bool, typer.Option("--publish", help="Then refresh results/, figures/ and the notebooks' outputs.")
    ] = False,
    workers: Workers = None,
    device: Device = None,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address, to train there.")] = None,
    constraints: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            dir_okay=False,
            help="Package versions to insist on, as in constraints/. run_all.sh installs them.",
        ),
    ] = None,
) -> None:
    """Train what the store lacks, execute the notebooks, and write report.html."""
    if from_results and profile not in (None, "published"):
        raise CervixError("--from-results trains nothing, so it takes no --profile.")
    if workers and scheduler:
        raise CervixError("--workers is for this machine and --scheduler for a cluster: give one of them.")
    if data and not from_results and not data.expanduser().exists():
        raise CervixError(f"--data {data} does not exist. To download the data sets there, create it first.")
    set_variables(data=data, out=out, workers=workers, device=device, scheduler=scheduler)

    from cervix_utils.runner.command import check_versions
    from cervix_utils.runner.command import run as run_notebooks

    if constraints:
        check_versions(constraints)
    may_fall_back = not (profile or data or publish)
    with resumable():
        run_notebooks("published" if from_results else profile, only, may_fall_back, publish)


def cache(
    clean: Annotated[bool, typer.Option("--clean", help="Free what can be made again.")] = False,
) -> None:
    """Show what the cache and the store's local files take."""
    from cervix_utils.cache import report

    print(report(clean))


def merge(sources: Annotated[list[Path], typer.Argument(help="Other stores, or results/.")]) -> None:
    """Add other stores' results to this machine's, so that a study goes on here."""
    from cervix_utils.engine.store import Store
    from cervix_utils.files import store_folder

    others = [Store(source.expanduser(), read_only=True) for source in sources]
    store = Store(store_folder())
    for other in others:
        counts = store.merge(other)
        summary = ", ".join(f"{counts[what]} {what}" for what in ("added", "already here", "damaged"))
        print(f"{other.folder}: {summary}")
