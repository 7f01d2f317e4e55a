"""Slacks that the user's own data shows, to hold a tipping point against."""

from collections.abc import Iterator, Sequence

import numpy as np
from attrs import evolve

from shiftspec.decide.backtests import held_out_parts
from shiftspec.decide.study import Study, remembered
from shiftspec.estimate.contrasts import Contrast
from shiftspec.findings import TippingPoint, Yardstick
from shiftspec.identify.slackening import Kind, least
from shiftspec.language.expr import Expr
from shiftspec.language.printing import show
from shiftspec.language.spec import Assumption, Factor, Invariance, Slack
from shiftspec.law.rows import Array, Rows, expit, logit
from shiftspec.law.sample import Sample
from shiftspec.learn.encoding import Encoder
from shiftspec.learn.fitting import Training, classify

ROWS = 4000
MOST_COVARIATES = 30


def _few(sample: Sample) -> Sample:
    chosen = (
        np.random.default_rng(0).choice(len(sample), ROWS, p=sample.weight / sample.weight.sum())
        if len(sample) > ROWS
        else slice(None)
    )
    rows = sample.rows.take(chosen)
    weight = np.ones(len(rows)) if len(sample) > ROWS else rows.weight
    return Sample(sample.name, rows.weighted(weight), weight, weight)


def _distance(old: Array, new: Array, weight: Array, kind: Kind) -> float:
    """The slack between two chances in a typical target row."""
    old, new = np.clip(old, 1e-6, 1 - 1e-6), np.clip(new, 1e-6, 1 - 1e-6)
    apart = {
        "tv": np.abs(new - old),
        "odds": np.abs(logit(new) - logit(old)),
        "ratio": np.maximum(np.abs(np.log(new / old)), np.abs(np.log((1 - new) / (1 - old)))),
    }[kind]
    typical = float(np.average(apart, weights=weight))
    return typical if kind == "tv" else float(np.exp(typical))


def _omissions(study: Study, factor: Factor, kind: Kind) -> Iterator[Yardstick]:
    """Had a covariate gone unrecorded, its shift would have passed for a change in the factor.

    By how much?
    """
    source, target = (
        study.showing("source", factor.variables, factor.given),
        study.showing("target", factor.given),
    )
    outcome = next((expr for expr in factor.of if expr.type.finite), None)
    if source is None or target is None or outcome is None or not factor.given:
        return
    outputs = [
        m.output
        for m in study.spec.models.values()
        if m.output.inputs
        and set(m.output.inputs) <= set(factor.given)
        and source.rows.has(m.output)
        and target.rows.has(m.output)
    ]
    model = classify(
        source, source.rows[outcome].astype(np.intp), len(outcome.type.levels), factor.given, outputs, 0
    )
    samples = [_few(source), _few(target)]
    chances = [model(sample.rows).astype(float) for sample in samples]
    classes = np.argsort(-chances[1].mean(axis=0))[: 1 if len(outcome.type.levels) == 2 else 3]

    def given_only(rest: Sequence[Expr], side: int, level: int, rows: Rows) -> Array:
        training = Training([samples[side]], Encoder(rest, rest, [s.rows for s in samples]), 0)
        return expit(
            training.regression(chances[side][:, level], adapt=False)
            .margins(training.encoder(rows, slice(None)))
            .astype(float)
        )

    for left_out in factor.given[:MOST_COVARIATES]:
        rest, rows = [expr for expr in factor.given if expr != left_out], samples[1].rows
        size = max(
            _distance(given_only(rest, 0, k, rows), given_only(rest, 1, k, rows), rows.weight, kind)
            for k in classes
        )
        yield Yardstick(f"leaving out {show(left_out)}", size)


def _between_parts(study: Study, factor: Factor, kind: Kind) -> Iterator[Yardstick]:
    """The slack that the overall rates call for, or the least that the test accepts if that is more."""
    outputs = [m.output for m in study.spec.models.values()]
    for label, rest, held in held_out_parts(study):
        seen = [
            expr
            for expr in (*factor.of, *outputs)
            if rest.rows.has(expr)
            and (expr in factor.of or set(getattr(expr, "inputs", None) or [None]) <= set(factor.of))
        ]
        if seen and all(map(rest.rows.has, factor.given)):
            contrast = Contrast(rest, held, evolve(factor, of=tuple(seen)), (), kind == "odds")

            def fits(size: float, contrast: Contrast = contrast) -> bool:
                return not contrast.rejects(0.05, Slack(kind, size)) and not (
                    len(contrast.fitted) == 1 and contrast.has_excess(Slack(kind, size))
                )

            if (size := least(fits, kind, digits=2)) is not None:
                yield Yardstick(f"holding out {label}", float(size))


@remembered
def yardsticks_for(study: Study, assumption: Assumption, kind: Kind) -> tuple[Yardstick, ...]:
    if not isinstance(assumption.body, Invariance):
        return ()
    found = [
        *_omissions(study, assumption.body.factor, kind),
        *_between_parts(study, assumption.body.factor, kind),
    ]
    return tuple(sorted(found, key=lambda yardstick: -yardstick.size))


def with_yardsticks(study: Study, point: TippingPoint) -> TippingPoint:
    for assumption in (a for a in study.setting.assumptions if a.name == point.assumption):
        return evolve(point, yardsticks=yardsticks_for(study, assumption, point.within))
    return point
