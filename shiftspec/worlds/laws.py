"""Known marginal laws."""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from statistics import NormalDist
from typing import Any

import numpy as np

from shiftspec.language.expr import Number
from shiftspec.language.spec import KnownLaw
from shiftspec.law.rows import Array, Rows


def extent(law: KnownLaw) -> tuple[Number, Number]:
    if law.family == "uniform":
        return law.parameters[0], law.parameters[1]
    return -math.inf if law.family == "normal" else Fraction(0), Fraction(
        1
    ) if law.family == "beta" else math.inf


def distribution(law: KnownLaw) -> Any:
    from scipy import stats

    first, second = float(law.parameters[0]), float(law.parameters[-1])
    match law.family:
        case "normal":
            return stats.norm(first, second)
        case "lognormal":
            return stats.lognorm(second, scale=math.exp(first))
        case "uniform":
            return stats.uniform(first, second - first)
        case "beta":
            return stats.beta(first, second)
    return stats.gamma(first if law.family == "gamma" else 1, scale=1 / second)


def chance_below(law: KnownLaw, point: Number) -> Number:
    low, high = extent(law)
    if point <= low or point >= high:
        return Fraction(point >= high)
    if law.family == "uniform":
        return (point - low) / (high - low)
    if law.family == "normal":
        return NormalDist(*map(float, law.parameters)).cdf(float(point))
    return float(distribution(law).cdf(float(point)))


def moments(law: KnownLaw) -> tuple[Number, Number]:
    """The mean and the variance."""
    a, b = law.parameters[0], law.parameters[-1]
    match law.family:
        case "normal":
            return a, b * b
        case "uniform":
            return (a + b) / 2, (b - a) ** 2 / 12
        case "exponential":
            return 1 / a, 1 / (a * a)
        case "gamma":
            return a / b, a / (b * b)
        case "beta":
            return a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))
    mean = math.exp(min(a + b * b / 2, 300))
    return mean, mean**2 * math.expm1(min(b * b, 100))


def quadrature(law: KnownLaw, cuts: Sequence[Number], reach: int = 30) -> Rows:
    """Rows that integrate any function that is smooth between the cuts, out to a tail mass of 10^-reach."""
    nodes, weights = np.polynomial.legendre.leggauss(12 + reach // 2)
    known = distribution(law)
    values: list[Array] = []
    masses: list[Array] = []
    # Each half is measured from its own tail, where probabilities keep their precision.
    for tail, quantile in ((known.cdf, known.ppf), (known.sf, known.isf)):
        edges = {
            *(10.0 ** -np.arange(1, reach + 1)),
            *np.arange(0.15, 0.5, 0.05),
            0.5,
            *(tail(float(cut)) for cut in cuts),
        }
        for low, high in pairwise(sorted(edge for edge in edges if 0 < edge <= 0.5)):
            values.append(quantile(low + (high - low) * (nodes + 1) / 2))
            masses.append(weights * (high - low) / 2)
    return Rows({law.variable: np.concatenate(values)}, np.concatenate(masses))


def ratio_has_infinite_variance(source: KnownLaw, target: KnownLaw) -> bool:
    """Whether the integral of target^2 / source diverges, by the tails of two laws of one family."""
    s, t = source.parameters, target.parameters
    if source.family != target.family:
        return False
    match source.family:
        case "normal" | "lognormal":
            return t[1] ** 2 >= 2 * s[1] ** 2
        case "exponential" | "gamma" | "beta":
            return any(2 * new <= old for new, old in zip(t, s, strict=True))
    return False


def landmarks_of(first: KnownLaw, second: KnownLaw) -> list[float]:
    """Their tails and middles, and where their densities cross."""
    laws = distribution(first), distribution(second)
    grid = np.unique([law.ppf(np.linspace(0.001, 0.999, 999)) for law in laws])
    crossings = grid[1:][np.diff(laws[0].pdf(grid) > laws[1].pdf(grid))][:2]
    return sorted(
        {float(f"{point:.6g}") for point in (grid[0], grid[-1], *(law.median() for law in laws), *crossings)}
    )
