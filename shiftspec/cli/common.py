"""What the commands share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from shiftspec.cli.terminal import highlighted
from shiftspec.language.diagnostics import SpecError

FILE = click.Path(path_type=Path, dir_okay=False)
specs_argument = click.argument("specs", nargs=-1, required=True, type=FILE, metavar="SPEC...")


@contextmanager
def reporting_faults() -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        click.echo(highlighted(str(error)), err=True)
        sys.exit(2)
