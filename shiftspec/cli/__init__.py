"""The command line. It owns the terminal; the pipeline owns the work."""

import gc
import os

import click

from shiftspec.cli.answering import check, export, graph, run
from shiftspec.cli.editing import fmt, init, lsp
from shiftspec.cli.terminal import highlighted
from shiftspec.report.records import VERSION
from shiftspec.report.text import paragraph


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="shiftspec")
def main() -> None:
    """What can be known about a model's performance in a new population, and why.

    Exit status: 2 for a fault in the spec, the data or the call; else 1 if a claim fails or is refuted;
    else 3 if one is open, impossible or undecided; else 0.
    """
    # A run imports much and makes few cycles; its matrices are too small for threads to pay for waking.
    gc.set_threshold(50_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@main.command()
def plugins() -> None:
    """List the installed estimators and their options."""
    from shiftspec.estimate.registry import discover

    registry = discover()
    for entry in registry.installed.values():
        click.echo(
            f"{entry.name}{'(' + ', '.join(entry.options) + ')' if entry.options else ''}  [{entry.plugin}]"
        )
        click.echo("\n".join(paragraph(entry.summary, "    ", "")))
    for problem in registry.problems:
        click.echo(highlighted(str(problem)), err=True)


@main.command()
def schema() -> None:
    """Print the JSON Schema of what `--json` gives."""
    from importlib.resources import files

    click.echo(
        files("shiftspec.report").joinpath("results.schema.json").read_text(encoding="utf-8"), nl=False
    )


for command in (check, run, export, graph, init, fmt, lsp):
    main.add_command(command)
