"""Maps from a model's output to a better one: fitted once to a law, or online as labels arrive."""

from collections.abc import Sequence

import numpy as np
from attrs import frozen

from shiftspec.language.expr import Number
from shiftspec.language.spec import Model
from shiftspec.law.rows import Array, Rows, is_blank, logit, share, softmax, weighted_quantiles
from shiftspec.law.sample import Sample

FEW_VALUES = 12
ROWS_FOR_BENDS = 1500
MOST_UPDATES = 5000
MEMORY = 2000  # labelled rows: an online model forgets at about this pace, so that it can follow a change


@frozen(eq=False)
class Table:
    """One corrected value for each output that occurs; any other output takes the nearest's."""

    outputs: Sequence[Number] | Array
    values: Sequence[Number] | Array

    def __call__(self, output: Array) -> Array:
        nearest = np.abs(output.astype(float)[:, None] - np.array(self.outputs, float)).argmin(axis=1)
        return np.asarray(np.array(self.values, object if output.dtype == object else float)[nearest])


@frozen(eq=False)
class Link:
    """The base model's output as scores for each class, or as a number, and the form of their correction."""

    base: Model
    knots: Array
    centre: float = 0.0
    spread: float = 1.0

    @property
    def classes(self) -> int:
        return len(self.base.outcome.type.known_levels)

    def scores(self, output: Array) -> Array:
        output, scale = np.nan_to_num(output.astype(float)), self.base.scale
        if scale == "decision":
            return np.asarray(np.eye(self.classes)[output.astype(int)])
        if scale == "probability":
            output = (
                np.log(np.clip(output, 1e-12, 1))
                if output.ndim == 2
                else logit(np.clip(output, 1e-12, 1 - 1e-12))
            )
        output = (output - self.centre) / self.spread
        return (
            output
            if output.ndim == 2
            else np.column_stack([np.zeros(len(output)), output][not self.classes :])
        )

    def design(self, output: Array) -> Array:
        """Rows by classes by terms: the score, and its bends."""
        scores = self.scores(output)
        return np.stack(
            [scores, *(np.maximum(scores - knot, 0) - max(-knot, 0) for knot in self.knots)], axis=2
        )

    @property
    def identity(self) -> Array:
        """One intercept for each class, then the slopes."""
        return np.concatenate([np.zeros(max(1, self.classes)), [1], np.zeros(len(self.knots))])

    def predict(self, design: Array, coefficients: Array) -> Array:
        margins = coefficients[: design.shape[1]] + design @ coefficients[design.shape[1] :]
        return softmax(margins) if self.classes else margins

    def as_output(self, predicted: Array) -> Array:
        return (
            predicted[:, 0] * self.spread + self.centre
            if not self.classes
            else predicted[:, 1]
            if self.base.outcome.type.binary
            else predicted
        )

    def learn(self, design: Array, predicted: Array, outcome: Array, weight: Array) -> tuple[Array, Array]:
        """The gradient and the curvature of the log likelihood."""
        actual = (
            np.eye(self.classes)[outcome.astype(int)]
            if self.classes
            else ((outcome - self.centre) / self.spread)[:, None]
        )
        errors, variances = (
            (actual - predicted) * weight[:, None],
            predicted * weight[:, None] if self.classes else weight[:, None],
        )
        means = np.hstack([predicted, np.einsum("nk,nkq->nq", predicted, design)]) * bool(self.classes)
        cross = np.einsum("nk,nkq->kq", variances, design)
        curvature = np.block(
            [
                [np.diag(variances.sum(axis=0)), cross],
                [cross.T, np.einsum("nk,nkq,nkr->qr", variances, design, design)],
            ]
        )
        return np.append(errors.sum(axis=0), np.einsum("nk,nkq->q", errors, design)), curvature - (
            means.T * weight
        ) @ means


def link_for(base: Model, rows: Rows, bends: bool) -> Link:
    output = rows[base.output]
    centre, spread = (
        (float(np.nanmean(output)), float(np.nanstd(output)) or 1.0)
        if base.scale in ("score", "number")
        else (0.0, 1.0)
    )
    plain = Link(base, np.zeros(0), centre, spread)
    if not bends or output.ndim == 2:
        return plain
    return Link(
        base,
        weighted_quantiles(plain.scores(output)[:, -1], np.maximum(rows.weight, 0), [0.2, 0.5, 0.8]),
        centre,
        spread,
    )


@frozen(eq=False)
class Recalibration:
    link: Link
    coefficients: Array

    def __call__(self, output: Array) -> Array:
        return self.link.as_output(self.link.predict(self.link.design(output), self.coefficients))


def recalibration(base: Model, rows: Rows, size: float) -> Table | Recalibration:
    """The outcome's law given the output, under these rows.

    `size` is how many sampled rows they are worth.
    """
    output, outcome, weight = rows[base.output], rows[base.outcome], rows.weight * size / rows.weight.sum()
    values, codes = np.unique(output, return_inverse=True) if output.ndim == 1 else (output, None)
    if codes is not None and len(values) <= max(FEW_VALUES, len(base.output.type.levels)):
        finite = base.outcome.type.finite
        actual = (
            np.eye(len(base.outcome.type.known_levels))[outcome.astype(int)] if finite else outcome[:, None]
        )
        sums = (
            np.array([np.bincount(codes, weight * column) for column in actual.T]).T
            + 0.5 * (weight @ actual) / size
        )
        means = (
            share(np.maximum(sums, 1e-9), np.maximum(sums, 1e-9).sum(axis=1, keepdims=True))
            if finite
            else sums / (np.bincount(codes, weight) + 0.5)[:, None]
        )
        return Table(values, means[:, -1] if base.outcome.type.binary or not finite else means)
    link = link_for(base, rows, size >= ROWS_FOR_BENDS)
    design, coefficients = link.design(output), link.identity
    for _ in range(60):
        gradient, curvature = link.learn(design, link.predict(design, coefficients), outcome, weight)
        step = np.linalg.solve(curvature + np.eye(len(gradient)), gradient - (coefficients - link.identity))
        coefficients = coefficients + step / max(1, np.abs(step).max() * bool(link.classes))
        if np.abs(step).max() < 1e-8:
            break
    return Recalibration(link, coefficients)


def online(base: Model, order: Array, sample: Sample) -> Array:
    """Each row's output, corrected by the labelled rows strictly before it (an extended Kalman filter)."""
    rows = sample.rows
    earliest = np.flatnonzero(order <= np.nanquantile(order, 0.1))
    link = link_for(base, rows.take(earliest, [base.output]), bends=False)
    design, outcome, labelled = (
        link.design(rows[base.output]),
        rows[base.outcome],
        ~is_blank(base.outcome, rows[base.outcome]),
    )
    times, turn = np.unique(order, return_inverse=True)
    turn = turn * min(len(times), MOST_UPDATES) // len(times)
    coefficients, prior = link.identity, np.eye(len(link.identity)) * (2 if link.classes else 0.5)
    precision, predicted = prior, np.empty(design.shape[:2])
    by_time = np.argsort(turn, kind="stable")
    for batch in np.split(by_time, np.flatnonzero(np.diff(turn[by_time])) + 1):
        predicted[batch] = link.predict(design[batch], coefficients)
        known = batch[labelled[batch]]
        before, precision = (
            coefficients,
            prior + (precision - prior) * np.exp(-sample.count[known].sum() / MEMORY),
        )
        for _ in range(1 + 4 * (len(known) > 20) if len(known) else 0):
            gradient, curvature = link.learn(
                design[known], link.predict(design[known], coefficients), outcome[known], sample.weight[known]
            )
            step = np.linalg.solve(precision + curvature, gradient - precision @ (coefficients - before))
            coefficients = coefficients + step / max(1, np.abs(step).max() * bool(link.classes))
        precision = precision + curvature if len(known) else precision
    return link.as_output(predicted)
