"""The command line. It owns the terminal; the pipeline owns the work."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click

from shiftspec import pipeline
from shiftspec.cli.terminal import Progress, highlighted
from shiftspec.findings import Findings
from shiftspec.language.diagnostics import SpecError
from shiftspec.language.resolve import load
from shiftspec.language.spec import Spec
from shiftspec.report import Report
from shiftspec.report.records import VERSION
from shiftspec.report.text import paragraph, text_of

SEVERITY = (2, 1, 3, 0)  # exit statuses, from the one that must not be hidden to the one that may
specs_argument = click.argument(
    "specs", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="SPEC..."
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object for each spec, and nothing else."
)
explain_option = click.option(
    "--explain", is_flag=True, help="Show each derivation step by step, and every pair of worlds."
)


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


def findings_for(path: Path, work: Callable[[Spec], Findings]) -> Report:
    try:
        return Report.of(work(load(path)))
    except SpecError as error:
        return Report(str(path), diagnostics=error.diagnostics)


def answer(
    specs: Sequence[Path],
    work: Callable[[Spec], Findings],
    as_json: bool,
    explain: bool,
    progress: Progress | None = None,
) -> None:
    statuses = set()
    for place, path in enumerate(specs):
        report = findings_for(path, work)
        if progress:
            progress.clear()
        statuses.add(report.exit_status)
        if as_json:
            click.echo(report.to_json())
            continue
        if text := text_of(report, explain):
            click.echo("\n" * bool(place) + highlighted(text))
        for diagnostic in report.diagnostics:
            click.echo(
                "\n" * bool(text or diagnostic is not report.diagnostics[0]) + highlighted(str(diagnostic)),
                err=True,
            )
    sys.exit(min(statuses, key=SEVERITY.index))


@main.command()
@specs_argument
@json_option
@explain_option
def check(specs: Sequence[Path], as_json: bool, explain: bool) -> None:
    """Judge each claim from the spec and column names alone."""
    answer(specs, pipeline.check, as_json, explain)


@main.command()
@specs_argument
@json_option
@explain_option
@click.option(
    "--engine",
    type=click.Choice(["duckdb", "spark"]),
    default="duckdb",
    show_default=True,
    help="What scans the tables.",
)
def run(specs: Sequence[Path], as_json: bool, explain: bool, engine: str) -> None:
    """Read the rows, test the assumptions, and estimate each claim."""
    progress = Progress()
    answer(specs, partial(pipeline.run, engine=engine, progress=progress), as_json, explain, progress)


@main.command()
@click.argument("spec", type=click.Path(path_type=Path))
@click.option("--format", "form", type=click.Choice(["mermaid", "dot"]), default="mermaid", show_default=True)
def graph(spec: Path, form: str) -> None:
    """Print the assumption graph: variables, factors, assumptions and claims."""
    from shiftspec.report.diagram import dot, graph_of, mermaid

    report = findings_for(spec, pipeline.check)
    if report.resolved is None:
        click.echo(highlighted(str(report)), err=True)
        sys.exit(2)
    click.echo("\n".join((dot if form == "dot" else mermaid)(graph_of(report.resolved, report))))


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
