"""The page's figures, as inline SVG."""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from textwrap import fill, shorten
from typing import Any, ParamSpec

import matplotlib as mpl
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shiftspec.findings import Answer, Bounded, Histogram, Points, TippingPoint
from shiftspec.language.diagnostics import printable
from shiftspec.report.diagram import Graph
from shiftspec.report.figures import group_label, title
from shiftspec.report.worlds import comparison

Arguments = ParamSpec("Arguments")
SOURCE, TARGET, BOUNDS, BAR, GAP = "#6b7280", "#1d4ed8", "#bfd3fb", "#b91c1c", "#d97706"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "shiftspec",
    "text.parse_math": False,
    "font.size": 9,
    "font.family": "DejaVu Sans",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "axes.titlesize": 9,
}
CURVES = {
    "roc": ("ROC curve", "1 - specificity", "sensitivity"),
    "calibration": ("Calibration curve", "predicted", "observed"),
    "decision": ("Decision curve", "threshold", "net benefit"),
}


def as_svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def drawn(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Markup:
        with mpl.rc_context(STYLE), warnings.catch_warnings():
            # the browser draws the text, with its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing")
            draw(*args, **kwargs).savefig(
                text := io.StringIO(),
                format="svg",
                metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]),
            )
        # matplotlib has escaped all text
        return Markup('<svg role="img"' + text.getvalue().partition("<svg")[2])

    return drawn


def _short(text: str, width: int) -> str:
    return printable(text) if len(text) <= width else printable(text[: width - 1]) + "\u2026"


def _panel(width: float, height: float, left: float = 0.17, bottom: float = 0.17) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height))
    return figure, figure.add_axes((left, bottom, 0.97 - left, 0.9 - bottom))


def _bars_of(answer: Answer) -> list[float]:
    requirement = answer.claim.requirement
    return (
        [float(end) for end in (requirement.low, requirement.high) if math.isfinite(end)]
        if requirement
        else []
    )


def _range_of(answers: Sequence[Answer]) -> tuple[float, float]:
    values = [
        v
        for a in answers
        for v in (
            a.value,
            *(a.interval or ()),
            *(a.bounds or ()),
            *_bars_of(a),
            *(a.source.interval or [a.source.value] if a.source else ()),
        )
        if v is not None and math.isfinite(v)
    ] or [0.0, 1.0]
    margin = 0.08 * (max(values) - min(values)) or 0.05
    return min(values) - margin, max(values) + margin


def _mark(axes: Axes, answer: Answer, height: float, ends: tuple[float, float]) -> None:
    if answer.source:
        axes.plot(
            answer.source.interval or [answer.source.value] * 2, [height + 0.22] * 2, color=SOURCE, lw=1
        )
        axes.plot(answer.source.value, height + 0.22, "o", mfc="white", color=SOURCE, ms=5)
    if answer.bounds:
        axes.plot(
            np.clip(answer.bounds, *ends), [height - 0.15] * 2, color=BOUNDS, lw=9, solid_capstyle="butt"
        )
    if answer.interval:
        axes.plot(np.clip(answer.interval, *ends), [height - 0.15] * 2, color=TARGET, lw=1.5)
    if answer.value is not None:
        axes.plot(answer.value, height - 0.15, "o", color=TARGET, ms=5)


@as_svg
def claims(answers: Sequence[Answer]) -> Figure:
    """One strip for each claim, each on its own scale."""
    figure = Figure(figsize=(5.2, 0.78 * len(answers)))
    for place, answer in enumerate(answers):
        axes, ends = (
            figure.add_axes((0.03, 1 - (place + 0.7) / len(answers), 0.94, 0.44 / len(answers))),
            _range_of([answer]),
        )
        _mark(axes, answer, 0, ends)
        axes.vlines(_bars_of(answer), -0.5, 0.5, color=BAR, ls="--")
        axes.set(xlim=ends, ylim=(-0.5, 0.5), yticks=[])
        axes.set_title(_short(title(answer), 48), loc="left", pad=2, weight="bold")
        axes.set_title(answer.outcome or answer.verdict, loc="right", pad=2)
        axes.spines["left"].set_visible(False)
        axes.tick_params(labelsize=7, length=2, pad=1)
        axes.locator_params(axis="x", nbins=6)
    return figure


@as_svg
def groups(answers: Sequence[Answer]) -> Figure:
    height = 0.6 + 0.27 * len(answers)
    (figure, axes), ends = _panel(5.2, height, 0.3, 0.3 / height), _range_of(answers)
    for place, answer in enumerate(answers):
        _mark(axes, answer, -place, ends)
    axes.vlines(_bars_of(answers[0]), 0.5 - len(answers), 0.5, color=BAR, ls="--")
    axes.set(xlim=ends, ylim=(0.5 - len(answers), 0.5))
    axes.set_yticks(
        -np.arange(len(answers)),
        [_short(", ".join(map(str, a.group.values())) or group_label(a), 20) for a in answers],
    )
    return figure


@as_svg
def tipping(answer: Answer, point: TippingPoint) -> Figure:
    figure, axes = _panel(3.4, 2.5, bottom=0.2)
    reach = max([point.at or 0, *(y.size for y in point.yardsticks[:1])])
    shown = [
        row
        for place, row in enumerate(point.curve)
        if not reach or place < 2 or point.curve[place - 1][0] <= reach
    ]
    sizes, lows, highs = np.array([row for row in shown if all(map(math.isfinite, row))] or [(1, 0, 0)]).T
    axes.fill_between(sizes, lows, highs, color=BOUNDS)
    for bar in _bars_of(answer):
        axes.axhline(bar, color=BAR, ls="--")
    for size, label, colour in [
        (point.at, "tipping point", TARGET),
        *((y.size, _short(y.source, 26), GAP) for y in point.yardsticks[:1]),
    ]:
        if size is not None:
            axes.axvline(size, color=colour, lw=1, label=label)
    axes.set(xlabel=f"slack ({point.within})", title=_short(answer.name, 36))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left")
    return figure


@as_svg
def curve(kind: str, curves: Mapping[str, Mapping[str, Points]]) -> Figure:
    figure, axes = _panel(3.2, 3.0, 0.2)
    for whose, points in curves[kind].items():
        colour = SOURCE if whose == "source" else TARGET
        axes.plot(
            *np.array(points).reshape(-1, 2).T,
            color=colour,
            label=whose,
            ls="--" if whose == "source" else "-",
            marker="o" * (kind == "calibration") or None,
            ms=3,
        )
        if kind == "decision":
            axes.plot(
                *np.array(curves["treat all"][whose]).T,
                color=colour,
                ls=":",
                lw=0.8,
                label="treat all" * (whose == "source") or None,
            )
    if kind == "decision":
        top = max(0.01, *(y for points in curves[kind].values() for _, y in points))
        axes.axhline(0, color="black", lw=0.5)
        axes.set_ylim(-top / 5, top * 1.1)
    else:
        middle = float(np.mean(axes.get_xlim()))
        axes.axline((middle, middle), slope=1, color="black", lw=0.5)
    axes.set(title=CURVES[kind][0], xlabel=CURVES[kind][1], ylabel=CURVES[kind][2])
    axes.legend(loc="upper right" if kind == "decision" else "lower right")
    return figure


@as_svg
def histogram(found: Histogram) -> Figure:
    figure, axes = _panel(3.2, 2.0, 0.15, 0.15)
    places, step = np.arange(len(found.labels)), math.ceil(len(found.labels) / 5)
    axes.bar(places, found.target, 1, color=BOUNDS, label="target")
    if any(found.gap):
        axes.bar(places, found.gap, 1, color=GAP, label="in the gap")
    axes.stairs(found.source, np.append(places, len(places)) - 0.5, color=SOURCE, label="source", lw=1.2)
    axes.set_xticks(places[::step], [_short(label, 10) for label in found.labels[::step]], fontsize=7)
    axes.set(title=_short(found.variable, 36))
    axes.legend()
    return figure


@as_svg
def worlds(finding: Bounded) -> Figure:
    shown = comparison(finding)
    figure = Figure(figsize=(5.2, (height := 0.9 + 0.24 * len(shown.rows))))
    labels, places = (
        [_short(", ".join(values), 24) for values, _, _ in shown.rows],
        -np.arange(len(shown.rows)),
    )
    for side, world in enumerate(finding.worlds):
        axes = figure.add_axes((0.3 + 0.35 * side, 0.3 / height, 0.31, 1 - 0.7 / height))
        axes.barh(
            places,
            [chances[side - 2] for _, chances, _ in shown.rows],
            color=[GAP if differs else BOUNDS for _, _, differs in shown.rows],
        )
        axes.set(
            xlim=(0, max(max(chances[-2:]) for _, chances, _ in shown.rows) or 1),
            title=f"World {'AB'[side]}: {world.value:.3g}",
        )
        axes.set_yticks(places, labels if not side else [""] * len(labels), fontsize=8)
    figure.text(
        0.28,
        1 - 0.3 / height,
        fill(_short(", ".join(shown.names), 44), 22),
        ha="right",
        va="bottom",
        weight="bold",
        size=8,
    )
    return figure


@as_svg
def assumption_graph(graph: Graph) -> Figure:
    kinds = {"variable": "#f3f4f6", "factor": "#e0e9fd", "assumption": "#fdecc8", "claim": "#dcf3e3"}
    columns = [
        [(place, label) for (kind, label), place in graph.nodes.items() if kind == wanted] for wanted in kinds
    ]
    rows = max(map(len, columns))
    figure = Figure(figsize=(7.5, 0.5 + 0.5 * rows))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, 3.5), ylim=(0, rows + 1))
    axes.set_axis_off()
    boxes = {}
    for across, (column, (kind, colour)) in enumerate(zip(columns, kinds.items(), strict=True)):
        axes.text(across, rows + 0.6, f"{kind}s", ha="center", weight="bold")
        for k, (place, label) in enumerate(column):
            boxes[place] = axes.text(
                across,
                rows * (1 - (k + 0.5) / len(column)) + 0.1,
                fill(shorten(printable(label), 60, placeholder="\u2026"), 22),
                ha="center",
                va="center",
                size=8,
                bbox={"boxstyle": "round", "fc": colour, "ec": SOURCE, "lw": 0.5},
            )
    for start, end, _ in graph.edges:
        (x, y), (u, v) = boxes[start].get_position(), boxes[end].get_position()
        side, bend = (-1, math.copysign(0.5 / max(1, abs(y - v) / 2), y - v)) if x == u else (1, 0)
        axes.annotate(
            "",
            (-0.03, 0.5),
            (0.5 + side * 0.53, 0.5),
            xycoords=boxes[end],
            textcoords=boxes[start],
            zorder=0,
            arrowprops={
                "arrowstyle": "->",
                "color": SOURCE,
                "lw": 0.6,
                "connectionstyle": f"arc3,rad={bend}",
            },
        )
    return figure
