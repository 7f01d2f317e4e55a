"""Regions with a flat or curved edge in several variables at once: past a risk score, in a ball, on a stripe.

A classifier cannot place such an edge, because most of the target's rows look just like the source's. Here
a row is the target's with a fixed chance outside the region, and for certain inside (Elkan and Noto, 2008).
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations_with_replacement
from typing import TypeAlias

import numpy as np
from attrs import evolve, frozen

from shiftspec.estimate.leads import Screen
from shiftspec.estimate.rival import INTRUDER_PRICE, Rival, standardised
from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array, Rows, chunks, expit, weighted_quantiles
from shiftspec.learn.fitting import Training
from shiftspec.learn.terms import term_values

Terms: TypeAlias = Sequence[tuple[int, ...]]  # products of features

MOST_LINES, MOST_CROSSED, MOST_CURVES = 64, 20, 40
FEW_FEATURES = 2, 4
COMMON_LEVEL = 0.1  # of the rows
USUAL_RATIO = 1.2  # of the target's density to the source's, outside the region
SOFTNESS, PLAIN_STEPS, MOST_STEPS = 0.33, 10, 25
RISK = 1e-6  # of so many target rows in one region chosen beforehand, with none of the source's
WEIGHTY = 1.4  # times 1 / sqrt(source rows)
STEEPEST_RIM = (0, 35, 70, 1000), (0, 1.4, 1.4, 20)  # rows in the core, and the density ratio just outside it
FADED_TILT = 900  # rows at which the screen discounts half of what a smooth tilt explains


def _products(terms: Terms, features: Array) -> Array:
    return term_values([tuple((feature, "line", 0.0) for feature in term) for term in terms], features)


def _lines(features: Sequence[int]) -> Terms:
    return [(feature,) for feature in features]


def _edge(design: Array, is_target: Array, start: Array, weight: Array, is_sparse: bool) -> Array:
    """Coefficients that are positive inside the region: Fisher scoring, from a regression of `start`.

    The penalty is on their logarithms, so the edge can grow sharp: on each one's if `is_sparse`, which drops
    idle terms, or else on their joint size.
    """
    lent, wanted = weight[~is_target].sum(), weight[is_target].sum()
    usual = USUAL_RATIO * wanted / (USUAL_RATIO * wanted + lent)
    found = np.linalg.solve(
        (design * weight) @ design.T + len(design) ** 2 / 100 * np.eye(len(design)),
        design @ (weight * (start - weight @ start / (lent + wanted))),
    )
    depths = found @ design
    low, middle, high = (weighted_quantiles(depths, weight * is_target, [q])[0] for q in (0.7, 0.85, 0.95))
    found[0] -= middle
    found *= 3 / (high - low + depths.std() / 100 + 1e-9)

    def state(coefficients: Array) -> tuple[Array, Array, float]:
        inside = expit(np.clip(coefficients.astype(np.float32) @ design, -15, 15))
        chance = np.float32(usual) + np.float32(1 - usual) * inside
        return inside, chance, float(weight @ np.log(np.where(is_target, chance, 1 - inside)))

    inside, chance, fit = state(found)
    for turn in range(MOST_STEPS):
        sizes = found**2 if is_sparse and turn >= PLAIN_STEPS else np.mean(found[1:] ** 2) / 2
        penalty = np.full(len(found), SOFTNESS / (sizes + 0.01))
        penalty[0] = 1e-4
        # The 0.02 keeps a step short where no row is inside yet.
        curvature = weight * inside * (1 - inside) * (np.float32(1 - usual) * inside / chance + 0.02)
        slope = design @ (weight * (is_target * inside / chance - inside)) - penalty * found
        step = np.linalg.solve((design * curvature) @ design.T + np.diag(penalty + 1e-5), slope)
        for _ in range(6):
            tried = state(found + step)
            if (gain := tried[2] - fit - penalty @ ((found + step) ** 2 - found**2) / 2) >= 0:
                found, (inside, chance, fit) = found + step, tried
                break
            step /= 2
        if turn > 2 + PLAIN_STEPS * is_sparse and gain < 0.05:
            break
    return np.asarray(found)


@frozen(eq=False, slots=False)
class _Fit:
    rival: Rival
    terms: Terms
    start: Array  # higher for the rows that are likelier to be inside
    is_sparse: bool = False
    dropped: int = 0  # terms that it still pays for

    @cached_property
    def is_target(self) -> Array:
        return self.rival.training.sides > 0

    @cached_property
    def scaling(self) -> tuple[Array, Array]:
        values = _products([(), *self.terms], self.rival.training.features)
        centre, scale = values.mean(axis=1, keepdims=True), values.std(axis=1, keepdims=True) + 1e-6
        centre[0], scale[0] = 0, 1
        return centre, scale

    def design_for(self, features: Array) -> Array:
        return np.asarray((_products([(), *self.terms], features) - self.scaling[0]) / self.scaling[1])

    @cached_property
    def design(self) -> Array:
        return self.design_for(self.rival.training.features)

    @cached_property
    def coefficients(self) -> Array:
        return _edge(
            self.design,
            self.is_target,
            self.start,
            self.rival.training.weight.astype(np.float32),
            self.is_sparse,
        )

    @cached_property
    def depths(self) -> Array:
        return np.asarray(self.coefficients @ self.design)

    @cached_property
    def descent(self) -> tuple[Array, Array, Array]:
        """The source's depths from the deepest, and each sample's weight beyond each of them."""
        falling = np.lexsort((self.is_target, -self.depths))
        weight, is_lent = self.rival.training.weight[falling], ~self.is_target[falling]
        lent, wanted = (np.cumsum(weight * side)[is_lent] for side in (is_lent, ~is_lent))
        return self.depths[falling][is_lent], lent - weight[is_lent], wanted

    @cached_property
    def sizes(self) -> tuple[float, float]:
        lent, wanted = self.rival.training.split(self.rival.training.weight)
        return float(lent.sum()), float(wanted.sum())

    @property
    def has_a_core(self) -> bool:
        """Whether the target's rows beyond all but two of the source's are many, and begin abruptly."""
        (_, lent, wanted), (sources, targets) = self.descent, self.sizes
        core = wanted[np.searchsorted(lent, 2.5) - 1]
        rim = wanted[np.searchsorted(lent, 2.5 + core * sources / targets) - 1] - core
        fewest = max(
            math.log(1 / RISK) / math.log1p(sources / targets), WEIGHTY * targets / math.sqrt(sources)
        )
        # The emptier the core is known to be, the more shift there can be around it.
        steepest = np.interp(core * min(1, sources / targets), *STEEPEST_RIM)
        return bool(core >= fewest and rim < core * steepest)

    @property
    def price(self) -> float:
        return self.rival.price(
            len(self.terms) + self.dropped, len({feature for term in self.terms for feature in term})
        )

    @cached_property
    def gains(self) -> Array:
        """The log likelihood gained by calling the region empty, down to each of the source's depths."""
        (_, lent, wanted), (sources, targets) = self.descent, self.sizes
        return wanted * math.log1p(sources / (USUAL_RATIO * targets)) - INTRUDER_PRICE * lent

    @property
    def beats_a_tilt(self) -> bool:
        inside = self.depths > self.descent[0][self.gains.argmax()]
        return self.rival.loses_to(
            self.depths, inside, self.price, self.design[1:][[len(t) > 1 for t in self.terms]]
        )

    def region(self, rows: Rows) -> Array:
        """A fitted edge misplaces a few rows, so it may take in a source row for each of its terms."""
        (depths, lent, wanted), (sources, targets) = self.descent, self.sizes
        allowed = lent <= len(self.used)
        depth = depths[np.argmax((wanted / targets - 3 * lent / sources)[allowed])]
        parts = (self.rival.training.encoder(rows, part) for part in chunks(len(rows), 50_000))
        return np.concatenate([self.coefficients @ self.design_for(part) > depth for part in parts])

    @property
    def used(self) -> Terms:
        sizes = np.abs(self.coefficients[1:])
        return [term for term, size in zip(self.terms, sizes, strict=True) if size >= sizes.max() / 10]


def _curves_in(features: Sequence[int], is_real: Array) -> Terms:
    """Products of two features, and squares within a level."""
    return [
        *((a, b) for a, b in combinations_with_replacement(features, 2) if is_real[a] or is_real[b]),
        *((a, b, b) for a in features for b in features if is_real[b] and not is_real[a]),
    ]


def _candidates(rival: Rival, hint: Array) -> Iterator[_Fit]:
    """Edges in the terms that tell the samples apart alone, then in the features that do so only together."""
    training, weight = rival.training, rival.training.weight
    features, is_real = training.features, training.encoder.is_real
    excess = weight * (training.sides - np.average(training.sides, weights=weight))
    start = np.append(np.zeros(len(training.chosen[0]), bool), hint[training.chosen[1]])

    def strengths(values: Array) -> Array:
        return np.asarray(np.abs(np.tanh(standardised(values)) @ excess.astype(np.float32)))

    order = np.argsort(-strengths(features) - strengths(features**2) / 2, kind="stable").tolist()
    yield (flat := _Fit(rival, _lines(order[:MOST_LINES]), start))
    pared = evolve(flat, is_sparse=True)
    yield _Fit(rival, pared.used, pared.depths, dropped=1)
    leading = order[:MOST_CROSSED]
    if not (curves := _curves_in(leading, is_real)):
        return
    curves = [curves[place] for place in np.argsort(-strengths(_products(curves, features)), kind="stable")]
    telling = list(dict.fromkeys(feature for curve in curves for feature in curve))
    # In a small sample, idle terms hide an edge that a few features would show.
    for few in (telling[:count] for count in FEW_FEATURES if count < len(telling)):
        yield _Fit(rival, [*_lines(few), *_curves_in(few, is_real)], start, True)
    yield _Fit(rival, [*_lines(leading), *curves[:MOST_CURVES]], start, True)
    leading = [feature for feature in leading if is_real[feature] or features[feature].mean() > COMMON_LEVEL]
    if not hint.all() or len(leading) < 2:
        return
    tilt, trust = rival.fitted(weight), weight.sum() / (weight.sum() + FADED_TILT)
    for lead in Screen(features[leading], excess + trust * (tilt.residuals - excess), tilt.curvature).leads():
        few = [leading[place] for place in lead.features]
        curves = _curves_in(few, is_real)
        squares, saddle = (
            [term for term in curves if (term[-1] == term[-2]) == own] for own in (True, False)
        )
        families = [curves] if lead.is_stripe else [[], squares] if len(few) > 2 else [[], saddle, curves]
        for more in dict.fromkeys(map(tuple, families)):
            yield _Fit(rival, [*_lines(few), *more], lead.closeness)


def empty_surface(rival: Rival, whole: Training, hint: Array) -> tuple[Array, set[Expr]] | None:
    """The target's rows in an empty region, and the variables that shape it. `hint` marks likely rows.

    The rival's rows find the region, and the `whole` set places its edge.
    """
    fits = [fit for fit in _candidates(rival, hint) if fit.has_a_core]
    fits.sort(key=lambda fit: fit.price - fit.gains.max())
    if not any(fit.beats_a_tilt for fit in fits):
        return None
    best = fits[0]
    if len(whole.weight) > len(rival.training.weight):
        best = evolve(best, rival=Rival(whole), start=best.coefficients @ best.design_for(whole.features))
    owners = {whole.encoder.owners[feature] for term in best.used for feature in term}
    return best.region(whole.samples[1].rows), owners
