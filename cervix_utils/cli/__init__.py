"""The `cervix` command. Heavy imports wait inside each command, so that --help is instant."""

import io
import sys

import typer

from cervix_utils.cli import cells, models, scores, studies
from cervix_utils.errors import CervixError

app = typer.Typer(
    help="Check two papers on classifying Pap-smear cells, and train a model on your own.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(studies.run)
app.command("data")(cells.describe_data)
app.command()(models.train)
app.command()(cells.predict)
app.command()(scores.evaluate)
app.command()(models.export)
app.command()(scores.folds)
app.command()(scores.compare)
app.command()(studies.cache)

store_app = typer.Typer(help="Work with the store of results (CERVIX_STORE).", no_args_is_help=True)
app.add_typer(store_app, name="store")
store_app.command()(studies.merge)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe's code page lacks most of the world's names
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="cervix")
    except (CervixError, OSError) as error:
        sys.exit(f"Error: {error}")
