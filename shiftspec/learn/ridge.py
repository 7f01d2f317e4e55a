"""Ridge regression, linear or logistic, shrunk by a penalty that the data choose (MacKay, 1992)."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from shiftspec.law.rows import Array, expit
from shiftspec.learn.terms import Edge, Term, term_values

FREE_PENALTY = 0.3
NO_FOLD = -1


def weighted_gram(left: Array, weight: Array, right: Array | None = None) -> Array:
    if right is None:
        scaled = left * np.sqrt(weight).astype(np.float32)
        return np.asarray(scaled @ scaled.T, np.float64)
    return np.asarray((left * weight.astype(np.float32)) @ right.T, np.float64)


class Ridge:
    def __init__(
        self,
        features: Array,
        response: Array,
        weight: Array,
        *,
        logistic: bool,
        is_hint: Array,
        used: Array | None = None,
    ) -> None:
        """`features` has one row for each feature; `used` picks some of them."""
        self.used = np.arange(len(features)) if used is None else used
        self.features = features if used is None else features[used]
        self.weight, self.logistic = weight, logistic
        self.shift = 0.0 if logistic else float(np.average(response, weights=weight))
        self.scale = (
            1.0 if logistic else math.sqrt(np.average((response - self.shift) ** 2, weights=weight)) or 1.0
        )
        self.response = (response - self.shift) / self.scale
        self.terms: list[Term | Edge] = []
        self.design = np.concatenate([np.ones((1, len(weight)), np.float32), self.features])
        self.shrunk = np.concatenate([[False], ~is_hint[self.used]])
        self.ridge, self.dispersion = 3.0, 1.0
        self.coefficients = np.zeros(len(self.design))
        if logistic:
            self.coefficients[0] = math.log((weight @ response + 0.5) / (weight @ (1 - response) + 0.5))
        self.solve()

    @property
    def penalty(self) -> Array:
        penalty = np.where(self.shrunk, self.ridge, FREE_PENALTY)
        penalty[0] = 0.03
        return penalty * self.dispersion

    def state(self, coefficients: Array) -> tuple[Array, Array, float]:
        """Weighted residuals, curvatures, and the penalised loss."""
        margins = (coefficients.astype(np.float32) @ self.design).astype(np.float64)
        fitted = expit(margins) if self.logistic else margins
        losses = (
            np.maximum(margins, 0) - np.log(np.maximum(fitted, 1 - fitted)) - self.response * margins
            if self.logistic
            else (self.response - fitted) ** 2 / 2
        )
        curvature = self.weight * fitted * (1 - fitted) if self.logistic else self.weight
        return (
            self.weight * (self.response - fitted),
            curvature,
            float(self.weight @ losses + self.penalty @ coefficients**2 / 2),
        )

    def solve(self) -> None:
        self.residuals, self.curvature, loss = self.state(self.coefficients)
        for turn in range(25):
            if self.logistic or not turn:
                self.gram = weighted_gram(self.design, self.curvature)
            pull = (self.design @ self.residuals.astype(np.float32)).astype(
                np.float64
            ) + self.gram @ self.coefficients
            before = self.penalty
            if turn < 4:
                self.choose_ridge(pull, loss)
            loss += float((self.penalty - before) @ self.coefficients**2 / 2)
            step = np.linalg.solve(self.hessian, pull) - self.coefficients
            for _ in range(12):
                residuals, curvature, after = self.state(self.coefficients + step)
                if after <= loss + 1e-6 * abs(loss):
                    break
                step /= 2
            self.coefficients = self.coefficients + step
            self.residuals, self.curvature, gained, loss = residuals, curvature, loss - after, after
            if gained < 0.3 * self.dispersion and turn:
                break

    @property
    def hessian(self) -> Array:
        return np.asarray(self.gram + np.diag(self.penalty + 1e-6 * np.diag(self.gram)))

    @cached_property
    def leverage(self) -> float:
        """The part of its own response that a typical row's fitted value follows."""
        return float(np.trace(np.linalg.solve(self.hessian, self.gram))) / max(
            len(self.weight), self.weight.sum()
        )

    @property
    def evidence(self) -> float:
        """The log of a logistic fit's marginal likelihood, by Laplace's method."""
        room = np.linalg.slogdet(self.hessian)[1] - np.log(self.penalty).sum()
        return -self.state(self.coefficients)[2] - float(room) / 2

    def choose_ridge(self, pull: Array, loss: float) -> None:
        self.dispersion = 1.0 if self.logistic else max(2 * loss / self.weight.sum(), 1e-6)
        for _ in range(3 if self.shrunk.any() else 0):
            inverse = np.linalg.inv(self.hessian)
            freedom = (1 - self.penalty * np.diag(inverse))[self.shrunk].sum()
            self.ridge = float(
                np.clip(freedom / (((inverse @ pull)[self.shrunk] ** 2).sum() + 1e-12), FREE_PENALTY, 1e4)
            )

    def add(self, terms: Sequence[Term | Edge], values: Array, is_shrunk: bool) -> None:
        self.terms += terms
        self.design = np.concatenate([self.design, values])
        self.shrunk = np.append(self.shrunk, np.full(len(terms), is_shrunk))
        self.coefficients = np.append(self.coefficients, np.zeros(len(terms)))

    def score_test(self, values: Array, some: slice) -> tuple[Array, Array, Array]:
        """The candidates' scores and their covariance, net of their regression on the present terms; and that
        regression.
        """
        design, curvature, residuals = (
            self.design[:, some],
            self.curvature[some],
            self.residuals[some].astype(np.float32),
        )
        part = len(curvature) / len(self.weight)
        hessian = (
            self.hessian
            if part == 1
            else weighted_gram(design, curvature) + part * (self.hessian - self.gram)
        )
        shared, own = weighted_gram(values, curvature, design), weighted_gram(values, curvature)
        explained = np.linalg.solve(hessian, shared.T).T
        scores = values @ residuals - explained @ (
            design @ residuals - part * self.penalty * self.coefficients
        )
        ridge = np.diag(FREE_PENALTY * self.dispersion + 1e-4 * np.diag(own))
        return scores, own - explained @ shared.T + ridge, explained

    def design_for(self, features: Array) -> Array:
        features = features[self.used]
        return np.concatenate(
            [np.ones((1, features.shape[1]), np.float32), features, term_values(self.terms, features)]
        )

    def margins(self, features: Array) -> Array:
        features, coefficients = (
            features if len(features) == len(self.used) else features[self.used],
            self.coefficients.astype(np.float32),
        )
        found = (
            coefficients[0]
            + coefficients[1 : 1 + len(features)] @ features
            + coefficients[1 + len(features) :] @ term_values(self.terms, features)
        )
        return np.asarray(found * self.scale + self.shift)

    def held_out(self, folds: Array) -> Array:
        """Each row's margin from the other folds' rows alone, by a Newton step from the full fit."""
        margins = (self.coefficients.astype(np.float32) @ self.design).astype(np.float64)
        slope = self.design @ self.residuals.astype(np.float32) - self.penalty * self.coefficients
        hessian = weighted_gram(self.design, self.curvature) + self.hessian - self.gram
        for fold in np.unique(folds[folds != NO_FOLD]):
            rows = np.flatnonzero(folds == fold)
            design = self.design[:, rows]
            step = np.linalg.solve(
                hessian - weighted_gram(design, self.curvature[rows]), slope - design @ self.residuals[rows]
            )
            margins[rows] = (self.coefficients + step) @ design
        return np.asarray(margins * self.scale + self.shift)
