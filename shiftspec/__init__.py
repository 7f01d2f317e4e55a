"""What can be known about a model's performance in a new population, and why."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from shiftspec import pipeline
from shiftspec.language.diagnostics import SpecError
from shiftspec.language.resolve import load, parse
from shiftspec.language.spec import Spec
from shiftspec.report import Report

__all__ = ["Report", "Spec", "SpecError", "check", "export", "parse", "run"]


def _spec(spec: Spec | str | PathLike[str]) -> Spec:
    return spec if isinstance(spec, Spec) else load(Path(spec))


def check(
    spec: Spec | str | PathLike[str], data: Mapping[str, Any] | None = None, *, plugins: Iterable[object] = ()
) -> Report:
    """Judge each claim from the spec and its tables' column names.

    Raises `SpecError` if either is at fault.
    """
    return Report.of(pipeline.check(_spec(spec), data, plugins))


def run(
    spec: Spec | str | PathLike[str],
    data: Mapping[str, Any] | None = None,
    *,
    plugins: Iterable[object] = (),
    engine: str = "duckdb",
    profiles: bool = False,
) -> Report:
    """Also read the rows, test the assumptions and estimate. `data` gives tables by domain or sample name.

    `profiles` adds each model's standard metrics and curves, for `Report.to_html`.
    """
    return Report.of(pipeline.run(_spec(spec), data, plugins, engine, profiles=profiles))


def export(
    spec: Spec | str | PathLike[str],
    data: Mapping[str, Any] | None = None,
    *,
    target: str | None = None,
    labels: int = 100,
    keep: Sequence[str] = (),
) -> Any:
    """Per-row weights, corrected scores, unfamiliarity, gaps and rows to label, as an Arrow table."""
    return pipeline.export(_spec(spec), data, target=target, labels=labels, keep=keep)
