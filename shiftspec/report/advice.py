"""Tipping points, backtests, labels to collect and changes, in sentences."""

from collections.abc import Iterator

from shiftspec.findings import Answer, Comparison, Drift, Figure, TippingPoint
from shiftspec.language.diagnostics import listing
from shiftspec.report.figures import answer_digits, decimal, span

_MOVES = {
    "odds": "the odds shift by {} times",
    "ratio": "a probability shifts by {} times",
    "tv": "{} of the probability moves",
}


def with_interval(figure: Figure, digits: int = 3, signed: bool = False) -> str:
    sign = "+" * (signed and round(figure.value, digits) > 0)
    return f"{sign}{decimal(figure.value, digits)}" + (
        f" ({span(figure.interval, digits)})" if figure.interval else ""
    )


def tipping(point: TippingPoint) -> str:
    if point.at is None:
        return f"holds however far `{point.assumption}` is off"
    size = f"{point.at:.3g}" if point.within == "tv" or point.at > 1.05 else f"{point.at:.4g}"
    text = f"holds until, in `{point.assumption}`, {_MOVES[point.within].format(size)}."
    if point.yardsticks:
        text += f" For scale: {listing(f'{y.source} amounts to {y.size:.3g}' for y in point.yardsticks[:3])}."
    return (
        text
        + " That is more than the claim can bear: shifts as large as those in your own data would undo it."
        * point.is_exceeded
    )


def advice(answer: Answer) -> Iterator[str]:
    digits = answer_digits(answer)
    yield from map(tipping, answer.tipping_points)
    if (plan := answer.labels_needed) and plan.labels is None:
        yield (
            "no number of labels is likely to decide it, "
            f"if the true value is near {decimal(plan.if_value, digits)}"
        )
    elif plan:
        rows = "rows in the gap" if plan.among == "gap" else "random target rows"
        yield (
            f"labels for about {plan.labels:,} {rows} would probably decide it, "
            f"if the true value is near {decimal(plan.if_value, digits)}"
        )
    if answer.backtest:
        missed = [part for part in answer.backtest if part.missed]
        yield (
            "backtest: "
            f"the estimate missed on {len(missed)} of {len(answer.backtest)} held-out parts of the source"
        )
        for part in [*missed, *(part for part in answer.backtest if not part.missed)][:8]:
            said = span(part.interval, digits) if part.interval else part.verdict
            yield (
                f"backtest, {part.value}: said {said}; "
                f"it was {with_interval(part.actual, digits)}{', a miss' * part.missed}"
            )
    if change := answer.change:
        parts = {
            "a different mix": change.mix,
            "a changed conditional": change.conditional,
            "regions never seen": change.unseen,
        }
        yield f"changed by {with_interval(change.total, digits, True)}: " + "; ".join(
            f"{with_interval(f, digits, True)} from {name}" for name, f in parts.items() if f
        )


def monitoring(answer: Answer) -> str:
    assert answer.monitor is not None
    alarm = f"ALARM since {answer.monitor.alarm}" if answer.monitor.alarm else "no alarm"
    return f"{alarm}; {span(answer.monitor.sequence)} over all {answer.monitor.rows:,} rows so far"


def _size(drift: Drift) -> str:
    if drift.shift is not None and abs(drift.shift) > drift.distance:
        return f"{drift.shift:+.2f} sd"
    return f"{100 * drift.distance:.0f} points"


def differences(comparison: Comparison) -> Iterator[str]:
    moved = [f"{drift.variable} ({_size(drift)})" for drift in comparison.variables if drift.changed]
    joint = comparison.jointly
    jointly = (
        f"; jointly, the samples can be told apart with AUROC {joint.distance:.2f}"
        if joint and joint.changed
        else ""
    )
    yield (f"shifted: {listing(moved)}" if moved else "no single variable has detectably shifted") + jointly
    for name, (old, new) in comparison.slopes.items():
        yield f"slope of {name}: {with_interval(old)} in the source, {with_interval(new)} in the target"
