"""`init`, `fmt` and `lsp`."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from shiftspec.cli.common import FILE, reporting_faults, specs_argument
from shiftspec.cli.terminal import highlighted
from shiftspec.language.diagnostics import SpecError, fault, printable
from shiftspec.language.formatting import formatted
from shiftspec.language.resolve import read_text
from shiftspec.tables.writing import write_whole


def _ask(question: str, options: Sequence[str]) -> str:
    if not sys.stdin.isatty():
        click.echo(
            printable(
                f"note: guessed `{options[0]}`. {question} It could also be {', '.join(options[1:4])}."
            ),
            err=True,
        )
        return options[0]
    return str(click.prompt(question, default=options[0], type=click.Choice(options), err=True))


def _write_text(text: str, path: Path) -> None:
    path.write_text(text, encoding="utf-8", newline="")


def _create(files: dict[Path, str]) -> None:
    if existing := [path for path in files if path.exists()]:
        raise fault("wrong-call", f"{existing[0]} already exists, and will not be overwritten")
    for path, text in files.items():
        write_whole(path, partial(_write_text, text))
    click.echo(f"wrote {', '.join(map(str, files))}\nnext: shiftspec run {next(iter(files))}", err=True)


@click.command()
@click.argument("tables", nargs=-1, metavar="[SOURCE TARGET]")
@click.option("-o", "--output", type=FILE, help="Write the spec to this new file.")
def init(tables: Sequence[str], output: Path | None) -> None:
    """Draft a spec from two tables; with none, write a worked example."""
    if len(tables) not in (0, 2) or (output and not tables):
        raise click.UsageError("give a source table and a target table, or nothing at all")
    with reporting_faults():
        if not tables:
            from shiftspec.authoring.example import SPEC, example_files

            _create({Path(name): text for name, text in example_files().items()})
            click.echo(SPEC, nl=False)
            return
        from shiftspec.authoring.columns import columns_of
        from shiftspec.authoring.draft import draft

        paths = [
            name if output is None or Path(name).is_absolute() else os.path.relpath(name, output.parent)
            for name in tables
        ]
        text = draft(
            columns_of(tables[0]), columns_of(tables[1]), [Path(path).as_posix() for path in paths], _ask
        )
        if output:
            _create({output: text})
        else:
            click.echo(text, nl=False)


@click.command()
@specs_argument
@click.option(
    "--check", "only_check", is_flag=True, help="Change nothing; exit with 1 if a file would change."
)
def fmt(specs: Sequence[Path], only_check: bool) -> None:
    """Format specs in place, keeping comments and meaning."""
    status = 0
    for path in specs:
        try:
            text = read_text(path)
            tidy = formatted(text, str(path)).replace("\n", "\r\n" if "\r\n" in text else "\n")
            if tidy != text:
                if not only_check:
                    write_whole(path, partial(_write_text, tidy))
                click.echo(f"{'would format' if only_check else 'formatted'} {path}", err=True)
                status = max(status, int(only_check))
        except SpecError as error:
            click.echo(highlighted(str(error)), err=True)
            status = 2
    sys.exit(status)


@click.command()
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # some editors always pass it
def lsp() -> None:
    """Serve an editor over standard input and output."""
    with reporting_faults():
        try:
            from shiftspec.authoring.server import server
        except ImportError:
            raise fault(
                "wrong-call",
                "the language server is not installed",
                hint="install shiftspec with its `editor` extra",
            ) from None
    server.start_io()
