"""The mix of finitely many hidden values that explains the means of some features."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from attrs import evolve, frozen

from shiftspec.plugin import Array, Law, Uncovered, on_simplex, quantiles, share, share_solver

# A share whose standard error is this part of its distance from 0 or 1 is not linear over its interval.
WEAK = 0.12
WIDEST_ERROR = 0.5  # of anything between 0 and 1
LEAST, OTHERS_ROOM = 1e-7, 0.002


@frozen(eq=False)
class View:
    """One equation in one stratum: features of the channel's rows, by hidden value, and of the rows seen."""

    channel: Law
    channel_rows: Array
    hidden: Array
    channel_features: Array
    seen: Law
    seen_rows: Array
    seen_features: Array
    channel_size: float  # rows that each unit of weight is worth
    seen_size: float

    @property
    def channel_weight(self) -> Array:
        return np.asarray(self.channel.rows.weight[self.channel_rows])

    @property
    def seen_weight(self) -> Array:
        return np.asarray(self.seen.rows.weight[self.seen_rows])


@frozen(eq=False, slots=False)
class Mix:
    views: Sequence[View]
    values: int
    pulled: Array | None = None  # shares to use in place of its own, among other strata

    @cached_property
    def masses(self) -> list[Array]:
        return [np.bincount(view.hidden, view.channel_weight, self.values) for view in self.views]

    @cached_property
    def means(self) -> list[Array]:
        return [
            np.array([self._channel_means(index, column) for column in view.channel_features.T])
            for index, view in enumerate(self.views)
        ]

    def _channel_means(self, index: int, values: Array) -> Array:
        view = self.views[index]
        return share(np.bincount(view.hidden, view.channel_weight * values, self.values), self.masses[index])

    def by_value(self, values: Array, power: int = 1) -> Array:
        """The mean of a power of something on the first channel's rows, for each hidden value."""
        return self._channel_means(0, values[self.views[0].channel_rows] ** power)

    @cached_property
    def wanted(self) -> list[Array]:
        return [view.seen_weight @ view.seen_features / view.seen_weight.sum() for view in self.views]

    @cached_property
    def scale(self) -> Array:
        """Each equation counts in proportion to its precision."""
        spreads = [
            np.abs(v.seen_weight) @ v.seen_features**2 / v.seen_weight.sum() + m.mean(axis=1) ** 2 / 10
            for v, m in zip(self.views, self.means, strict=True)
        ]
        return np.concatenate(
            [
                np.sqrt(share(np.array(min(v.seen_size * v.seen_weight.sum(), 1e9)), s))
                for v, s in zip(self.views, spreads, strict=True)
            ]
        )

    @cached_property
    def matrix(self) -> Array:
        return np.asarray(np.concatenate(self.means) * self.scale[:, None])

    @cached_property
    def solver(self) -> Array:
        solver, rank = share_solver(self.matrix)
        if rank < self.values - 1:
            raise Uncovered("in these samples the signal does not tell all the hidden values apart")
        return np.asarray(solver * self.scale)

    @cached_property
    def unconstrained(self) -> Array:
        return np.asarray(
            self.solver @ (np.concatenate(self.wanted) - np.concatenate(self.means).mean(axis=1))
            + 1 / self.values
        )

    @cached_property
    def shares(self) -> Array:
        """Kept just off 0, so that every metric has a value."""
        inside = self.unconstrained if self.pulled is None else self.pulled
        if inside.min() < 0:
            inside = on_simplex(self.matrix, np.concatenate(self.wanted) * self.scale)
        errors = np.sqrt(self.variances(inside))
        # Right at 0 a metric can be far steeper than anywhere else in the interval. Among many strata,
        # larger floors would add up to a bias.
        floor = np.minimum(errors / 2, 0.02) if self.pulled is None else np.minimum(errors / 25, 1e-3)
        floored = np.maximum(inside, floor / self.values)
        return np.asarray(floored / floored.sum())

    @cached_property
    def shrinkage(self) -> Array:
        """Noise in a channel pushes the shares apart; this matrix draws them back (Fuller, 1987)."""
        push = np.eye(self.values)
        for view, masses, means, _, solver in self.blocks(self.solver):
            errors = (view.channel_features - means.T[view.hidden]) @ solver.T
            own = errors[np.arange(len(errors)), view.hidden] * np.abs(view.channel_weight)
            sums = np.array([np.bincount(view.hidden, own * column, self.values) for column in errors.T])
            push += sums / (masses * np.maximum(masses * view.channel_size - 1, 1))
        return np.linalg.pinv(push)

    @cached_property
    def response(self) -> Array:
        """Of the shares that are used, to the wanted means. A share cannot stray as far as weak equations
        would send it.
        """
        if self.pulled is not None:
            return np.asarray(self.shrinkage @ self.solver)
        return np.asarray(self.solver / max(1, np.sqrt(self.variances(self.shares).max()) / WIDEST_ERROR))

    def overshoot(self, shares: Array) -> Array:
        """The shrinkage is right only to first order, and goes about this much too far from such shares."""
        drawn = np.eye(self.values) - self.shrinkage
        return np.asarray(2 * drawn @ drawn @ shares)

    @cached_property
    def held_out(self) -> Array | float:
        """For each row of the first channel, its value's share without that row, over the share with it.

        A row that looks unlike its class raises that class's share, and so its own weight. Over many strata
        that adds up to a bias.
        """
        if self.pulled is None or self.pulled.min() <= 0:  # a share held at the edge follows no row
            return 1.0
        view, masses, means, _, solver = next(self.blocks(self.response))
        errors = np.einsum("ij,ij->i", view.channel_features - means.T[view.hidden], solver[view.hidden])
        factor = np.clip(1 + errors / np.maximum(masses * view.channel_size - 1, 1)[view.hidden], 0.2, 5)
        totals = np.bincount(view.hidden, view.channel_weight * factor, self.values)
        return np.asarray(factor * share(masses, totals)[view.hidden])

    def blocks(self, solver: Array) -> Iterator[tuple[View, Array, Array, Array, Array]]:
        ends = np.cumsum([len(wanted) for wanted in self.wanted])[:-1]
        return zip(
            self.views, self.masses, self.means, self.wanted, np.split(solver, ends, axis=-1), strict=True
        )

    @cached_property
    def noise(self) -> tuple[Array, Array]:
        """The variance of each share that comes from the rows seen, and from the channel's rows of each
        hidden value.
        """
        seen, lent = np.zeros(self.values), np.zeros((self.values, self.values))
        for view, masses, means, wanted, solver in self.blocks(self.solver):
            seen += (
                np.abs(view.seen_weight)
                @ ((view.seen_features - wanted) @ solver.T) ** 2
                / view.seen_weight.sum() ** 2
                / view.seen_size
            )
            errors = ((view.channel_features - means.T[view.hidden]) @ solver.T) ** 2
            sums = np.array(
                [
                    np.bincount(view.hidden, np.abs(view.channel_weight) * column, self.values)
                    for column in errors.T
                ]
            )
            counts = masses * view.channel_size
            # A value with few rows shows little of its own spread, so it borrows some of the others'.
            lent += (
                share(
                    sums * view.channel_size + 2 * (sums.sum(axis=1) / masses.sum())[:, None],
                    counts * (counts + 1),
                )
                if view.channel_size < np.inf
                else 0
            )
        return seen, lent

    def variances(self, shares: Array) -> Array:
        return np.asarray(self.noise[0] + self.noise[1] @ shares**2)

    def pull(self, worth: Array, slopes: dict[Law, Array]) -> None:
        """Add to `slopes` the effect of each row on the shares, given what a change in each share is
        worth.
        """
        for view, masses, means, wanted, prices in self.blocks(worth @ self.response):
            for law in (view.seen, view.channel):
                slopes.setdefault(law, np.zeros(len(law.rows)))
            slopes[view.seen][view.seen_rows] += (
                (view.seen_features - wanted) @ prices / view.seen_weight.sum()
            )
            slopes[view.channel][view.channel_rows] -= (
                view.channel_features @ prices - (prices @ means)[view.hidden]
            ) * share(self.shares, masses)[view.hidden]

    def far_shares(self, confidence: float) -> Iterator[tuple[float, Array]]:
        """For each weakly known share, the ends of the set that a test cannot reject (Fieller, 1954),
        and its error.
        """
        errors, z = np.sqrt(self.variances(self.shares)), quantiles.normal((1 + confidence) / 2)
        covariance = self.solver @ (self.solver / np.maximum(self.scale, 1e-300) ** 2).T
        weak = np.flatnonzero(errors > WEAK * np.minimum(self.shares, 1 - self.shares))
        for value in weak[:1] if self.values == 2 else weak:
            for end in (0, 1):
                near, far = self.shares[value], end
                for _ in range(3):  # each pass narrows in on the last share accepted
                    tried = np.linspace(near, far, 41)
                    path = self.along(value, tried, covariance[value] / covariance[value, value])
                    last = np.flatnonzero(self.accepts(path, value, z)).max(initial=0)
                    near, far = tried[last], tried[min(last + 1, 40)]
                yield float(errors[value]), path[last]

    def along(self, value: int, tried: Array, direction: Array) -> Array:
        """For each share tried for one value, those of all: the others follow as their errors do."""
        is_own, own = np.arange(self.values) == value, np.clip(tried, LEAST, 1 - LEAST)
        others = np.maximum(self.shares + np.outer(tried - self.shares[value], direction), LEAST) * ~is_own
        return np.asarray(others * ((1 - own) / others.sum(axis=1))[:, None] + np.outer(own, is_own))

    def accepts(self, path: Array, value: int, z: float) -> Array:
        """One share cannot grow at the cost of others that are well known."""
        spreads = self.noise[0] + path**2 @ self.noise[1].T
        centre = self.unconstrained[value] if 0 < self.unconstrained[value] < 1 else self.shares[value]
        others = np.delete(
            (path - self.shares) ** 2 - (1.5 * z) ** 2 * spreads - OTHERS_ROOM**2, value, axis=1
        )
        return np.asarray(
            ((path[:, value] - centre) ** 2 <= z * z * spreads[:, value]) & (others <= 0).all(axis=1)
        )


def together(mixes: Sequence[Mix], demand: Array) -> list[Mix]:
    """What is a small bias in one stratum is a large one in the sum of many, above all from stopping at 0.

    So the strata take the nearest shares that are not negative and that keep the unbiased total.
    """
    if len(mixes) == 1:
        return list(mixes)
    free = np.array([mix.shrinkage @ mix.unconstrained for mix in mixes])
    overall = _nearest_shares((demand @ free)[None])[0]
    free += [mix.overshoot(overall) for mix in mixes]
    ease = np.array([mix.variances(mix.shares).mean() for mix in mixes])[:, None] * demand[:, None] + 1e-300
    ease /= demand @ ease
    total, shift = _nearest_shares((demand @ free)[None])[0], np.zeros(free.shape[1])
    for _ in range(500):
        shares = _nearest_shares(free + ease * shift)
        shift += (miss := total - demand @ shares)
        if np.abs(miss).max() < 1e-9:
            break
    return [evolve(mix, pulled=own) for mix, own in zip(mixes, shares, strict=True)]


def _nearest_shares(rows: Array) -> Array:
    """Each row's projection on the simplex (Held, Wolfe and Crowder, 1974)."""
    cuts = (np.cumsum(-np.sort(-rows, axis=1), axis=1) - 1) / np.arange(1, rows.shape[1] + 1)
    return np.asarray(np.maximum(rows - cuts.max(axis=1, keepdims=True), 0))
