"""`check`, `run`, `export` and `graph`."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click
from attrs import evolve

from shiftspec import pipeline
from shiftspec.cli.common import FILE, reporting_faults, specs_argument
from shiftspec.cli.terminal import Progress, highlighted
from shiftspec.findings import Findings
from shiftspec.language.diagnostics import SpecError
from shiftspec.language.resolve import load
from shiftspec.language.spec import Spec
from shiftspec.report import Report
from shiftspec.report.text import text_of

SEVERITY = (2, 1, 3, 0)  # exit statuses, from the one that must not be hidden to the one that may
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object for each spec, and nothing else."
)
explain_option = click.option(
    "--explain", is_flag=True, help="Show each derivation step by step, and every pair of worlds."
)
html_option = click.option("--html", type=FILE, help="Also write a self-contained report page.")


def _report(path: Path, work: Callable[[Spec], Findings], html: Path | None) -> Report:
    report = Report(str(path))
    try:
        spec = load(path)
        if html:
            from shiftspec.tables.writing import refuse_inputs, write_whole

            refuse_inputs(html, spec)
        report = Report.of(work(spec))
        if html and report.exit_status != 2:
            write_whole(
                html, lambda draft: draft.write_text(report.to_html(), encoding="utf-8", errors="replace")
            )
    except SpecError as error:
        return evolve(report, diagnostics=(*report.diagnostics, *error.diagnostics))
    return report


def _answer(
    specs: Sequence[Path],
    work: Callable[[Spec], Findings],
    as_json: bool,
    explain: bool,
    html: Path | None,
    progress: Progress,
) -> None:
    if html and len(specs) > 1:
        raise click.UsageError("--html takes one spec")
    statuses = set()
    for place, path in enumerate(specs):
        report = _report(path, work, html)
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


@click.command()
@specs_argument
@json_option
@explain_option
@html_option
def check(specs: Sequence[Path], as_json: bool, explain: bool, html: Path | None) -> None:
    """Judge each claim from the spec and column names alone."""
    _answer(specs, pipeline.check, as_json, explain, html, Progress())


@click.command()
@specs_argument
@json_option
@explain_option
@html_option
@click.option(
    "--engine",
    type=click.Choice(["duckdb", "spark"]),
    default="duckdb",
    show_default=True,
    help="What scans the tables.",
)
def run(specs: Sequence[Path], as_json: bool, explain: bool, html: Path | None, engine: str) -> None:
    """Read the rows, test the assumptions, and estimate each claim."""
    progress = Progress()
    _answer(
        specs,
        partial(pipeline.run, engine=engine, progress=progress, profiles=bool(html)),
        as_json,
        explain,
        html,
        progress,
    )


@click.command()
@click.argument("path", type=FILE, metavar="SPEC")
@click.option("-o", "--output", type=FILE, required=True, help="A .csv or .parquet file to write.")
@click.option("--target", help="Which target, if there are several.")
@click.option(
    "--labels",
    type=click.IntRange(0),
    default=100,
    show_default=True,
    help="How many rows to pick for labelling.",
)
@click.option(
    "--keep",
    multiple=True,
    metavar="COLUMN",
    help="An input column to copy. Default: id, clusters and join keys.",
)
def export(path: Path, output: Path, target: str | None, labels: int, keep: Sequence[str]) -> None:
    """Write per-row weights, corrected scores, gaps and rows to label."""
    from shiftspec.tables.writing import refuse_inputs, write_table

    if output.suffix.lower() not in (".csv", ".parquet"):
        raise click.BadParameter("the name must end in .csv or .parquet", param_hint="--output")
    with reporting_faults():
        refuse_inputs(output, spec := load(path))
        table = pipeline.export(
            spec, target=target, labels=labels, keep=keep, progress=(progress := Progress())
        )
        write_table(table, output)
    progress.clear()
    click.echo(f"wrote {len(table):,} rows to {output}: {', '.join(table.column_names)}", err=True)


@click.command()
@click.argument("path", type=FILE, metavar="SPEC")
@click.option("--format", "form", type=click.Choice(["mermaid", "dot"]), default="mermaid", show_default=True)
def graph(path: Path, form: str) -> None:
    """Print the assumption graph: variables, factors, assumptions and claims."""
    from shiftspec.report.diagram import dot, graph_of, mermaid

    with reporting_faults():
        spec = load(path)
        click.echo("\n".join((dot if form == "dot" else mermaid)(graph_of(spec, pipeline.check(spec)))))
