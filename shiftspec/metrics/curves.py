"""Metrics that read the whole curve of outcome against score.

Each takes the distinct scores in rising order, with the positive and the negative weight at each. The
values use only arithmetic, so they work on floats, on fractions and on the forms of a linear program.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from attrs import frozen

from shiftspec.language.expr import Number
from shiftspec.law.rows import Array, expit, logit, share

FEWEST_TIED = 8  # rows' worth; less may be one heavy row


class Undefined(Exception):
    """A quantity has no value on these rows. The message says why."""


@frozen
class CurveRule:
    value: Callable[[Array, Array, Array, Number], Any]
    slopes: Callable[[Array, Array, Array, Number, float], tuple[Array, Array]]
    needs_negatives: bool = True
    # How far it falls if a negative of this weight ranks with the best, where that is more than its share.
    upset: Callable[[Array, Array, Array, float], float] | None = None


def _below(weights: Array) -> Array:
    """The weight at lower scores, with ties counting half."""
    return np.asarray(np.cumsum(weights) - weights / 2)


def _at_or_above(weights: Array) -> Array:
    return np.cumsum(weights[::-1])[::-1]


def auroc(scores: Array, positive: Array, negative: Array, setting: Number) -> Any:
    return (positive / positive.sum() * (_below(negative) / negative.sum())).sum()


def _auroc_slopes(
    scores: Array, positive: Array, negative: Array, setting: Number, value: float
) -> tuple[Array, Array]:
    positives, negatives = positive.sum(), negative.sum()
    return (_below(negative) / negatives - value) / positives, (
        1 - _below(positive) / positives - value
    ) / negatives


def _precision(positive: Array, negative: Array) -> Array:
    hits, calls = _at_or_above(positive), _at_or_above(positive + negative)
    if positive.dtype == object:
        return np.asarray(hits / calls)
    # signed weights can leave the range among the top scores
    return np.asarray(np.clip(share(hits, calls), 0, 1))


def _average_precision(scores: Array, positive: Array, negative: Array, setting: Number) -> Any:
    return (positive / positive.sum() * _precision(positive, negative)).sum()


def _average_precision_slopes(
    scores: Array, positive: Array, negative: Array, setting: Number, value: float
) -> tuple[Array, Array]:
    precision = _precision(positive, negative)
    calls = np.maximum(np.abs(_at_or_above(positive + negative)), np.abs(positive))
    leverage = share(positive, calls)
    gain, loss = np.cumsum(leverage * (1 - precision)), np.cumsum(leverage * precision)
    return (precision - value + gain) / positive.sum(), -loss / positive.sum()


def _average_precision_upset(scores: Array, positive: Array, negative: Array, weight: float) -> float:
    calls = np.maximum(_at_or_above(positive + negative), 0)
    return float(
        positive @ (_precision(positive, negative) * share(np.array(weight), calls + weight)) / positive.sum()
    )


def _cut(negative: Array, specificity: Number) -> int:
    """The lowest threshold with at least this specificity."""
    reached = (
        np.concatenate([[0], np.cumsum(negative) / negative.sum()]).astype(float)
        >= float(specificity) - 1e-12
    )
    return int(reached.argmax())


def _recall_at(scores: Array, positive: Array, negative: Array, specificity: Number) -> Any:
    return positive[_cut(negative, specificity) :].sum() / positive.sum()


def _recall_at_slopes(
    scores: Array, positive: Array, negative: Array, specificity: Number, value: float
) -> tuple[Array, Array]:
    """The threshold is estimated too: a negative above it moves it along the ROC curve."""
    level = float(specificity)
    spread = np.sqrt(level * (1 - level) * (negative**2).sum()) / negative.sum()
    low, high = _cut(negative, max(0, level - 2 * spread)), _cut(negative, min(1, level + 2 * spread))
    run = negative[low:high].sum() / negative.sum()
    steepness = max(0, positive[low:high].sum() / positive.sum() / run) if run > 0 else 0
    above = np.arange(len(scores)) >= _cut(negative, level)
    return (above - value) / positive.sum(), -steepness * (
        above - negative[above].sum() / negative.sum()
    ) / negative.sum()


def jumps_in_recall(
    positive: Array, negative: Array, specificity: Number, cases: float, controls: float
) -> Array:
    """Down and up: the scores within the threshold's error that each hold more cases than noise hides."""
    level, shares = float(specificity), positive / positive.sum()
    doubt = 2.3 * np.sqrt(level * (1 - level) / controls)
    low, cut, high = (_cut(negative, min(max(level + side * doubt, 0), 1)) for side in (-1, 0, 1))
    jumps = shares * (shares > max(0.5 / np.sqrt(cases), FEWEST_TIED / cases))
    return np.array([-jumps[cut:high].sum(), jumps[low:cut].sum()])


def _calibration_fit(scores: Array, positive: Array, negative: Array) -> tuple[float, Array, Array]:
    """The slope, the fitted chances, and how far a residual at each score moves the slope."""
    positive, negative = positive.astype(float), negative.astype(float)
    design = np.column_stack([np.ones(len(scores)), logit(np.clip(scores.astype(float), 1e-15, 1 - 1e-15))])
    coefficients = np.zeros(2)
    for _ in range(50):
        fitted = expit(design @ coefficients)
        curvature = design.T @ (design * ((positive + negative) * fitted * (1 - fitted))[:, None])
        if np.linalg.det(curvature) <= 1e-12 * curvature[0, 0] * curvature[1, 1] or curvature[0, 0] <= 0:
            break
        step = np.linalg.solve(curvature, design.T @ (positive - (positive + negative) * fitted))
        coefficients += step
        if np.abs(step).max() < 1e-10:
            return float(coefficients[1]), fitted, design @ np.linalg.inv(curvature)[1]
    raise Undefined("the outputs do not vary, or they separate the classes completely, so no slope fits")


def _calibration_slopes(
    scores: Array, positive: Array, negative: Array, setting: Number, value: float
) -> tuple[Array, Array]:
    _, fitted, leverage = _calibration_fit(scores, positive, negative)
    return leverage * (1 - fitted), -leverage * fitted


def _calibration_upset(scores: Array, positive: Array, negative: Array, weight: float) -> float:
    """The first-order fall, levelled off, since one row can only flatten the fit."""
    slope, fitted, leverage = _calibration_fit(scores, positive, negative)
    fall = max(0, weight * positive @ (leverage * fitted) / positive.sum())
    return float(fall * abs(slope) / (abs(slope) + fall + 1e-300))


CURVES = {
    "auroc": CurveRule(auroc, _auroc_slopes),
    "average_precision": CurveRule(
        _average_precision, _average_precision_slopes, False, _average_precision_upset
    ),
    "recall_at": CurveRule(_recall_at, _recall_at_slopes),
    "calibration_slope": CurveRule(
        lambda s, p, n, _: _calibration_fit(s, p, n)[0],
        _calibration_slopes,
        upset=_calibration_upset,
    ),
}
