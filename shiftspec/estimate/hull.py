"""Is the second sample's law of a signal a mixture of the first's, over some hidden values?"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from attrs import frozen

from shiftspec.language.expr import Expr, base_variables
from shiftspec.language.spec import Factor, Slack
from shiftspec.law import quantiles
from shiftspec.law.cells import comparable
from shiftspec.law.rows import Array, share, shared_groups, weighted_quantiles
from shiftspec.law.sample import Sample
from shiftspec.law.simplex import on_simplex
from shiftspec.law.slack import within_slack

ROWS_PER_BIN = 12
MOST_BINS = 12
MOST_SIGNALS = 20
# The test at a model's threshold can err only if the target is nearly all one class, so it is given most of
# the risk.
SHARP_PART = 0.7


@frozen(eq=False)
class Table:
    channel: Array  # hidden values by bins
    channel_sizes: Array
    seen: Array
    seen_size: float

    def misfit(self, slack: Slack | None) -> float:
        """Pearson's statistic at the best mixture, allowing for the sampling error of both samples."""
        columns, owners = self.channel, np.arange(len(self.channel))
        stretch = float(slack.size) if slack and slack.kind != "tv" else 1.0
        shares = np.full(len(columns), 1 / len(columns))
        best = np.inf
        for _ in range(40 if slack else 3):
            mixed, masses = shares @ columns, np.bincount(owners, shares, len(self.channel))
            pooled = np.maximum(
                self.channel,
                (self.channel * self.channel_sizes[:, None].clip(max=1e9) + mixed)
                / (self.channel_sizes[:, None].clip(max=1e9) + 1),
            )
            # If the mixture is right, a shortfall is mostly the error of whichever sample is smaller.
            errors = masses**2 / self.channel_sizes
            blame = errors.sum() / (errors.sum() + 1 / self.seen_size + 1e-300)
            supposed = np.maximum(pooled, np.minimum(self.seen, 3 * pooled))
            supposed = np.maximum(supposed, self.channel + blame * (self.seen - mixed))
            noise = (
                np.maximum(mixed, (mixed + self.seen) / 2) / self.seen_size
                + stretch * errors @ supposed
                + 1e-18
            )
            best = min(best, float(((self.seen - mixed) ** 2 / noise).sum()))
            if slack:
                gain = np.tile((self.seen - mixed) / noise, (len(self.channel), 1))
                columns, owners = (
                    np.vstack([columns[shares > 0], within_slack(self.channel, gain, slack)[0]]),
                    np.append(owners[shares > 0], np.arange(len(self.channel))),
                )
            shares = on_simplex((columns / np.sqrt(noise)).T, self.seen / np.sqrt(noise))
            if best < 1:
                break
        return best


def _size(sample: Sample, inside: Array, bins: Array) -> float:
    """Rows, less what weights and clusters cost."""
    size = sample.effective_size(inside * 1.0)
    if sample.cluster is None or not size:
        return size
    mass = sample.weight[inside].sum()
    shares = np.bincount(bins[inside], sample.weight[inside]) / mass
    seen = [
        sample.variance(inside * ((bins == k) - p) / mass)[0] / (p * (1 - p))
        for k, p in enumerate(shares)
        if 0 < p < 1
    ]
    return min(size, 1 / max([*seen, 1e-300]))


@frozen(eq=False, slots=False)
class Hull:
    first: Sample
    second: Sample
    factor: Factor
    hidden: Sequence[Expr]
    tests: Sequence[Expr] = ()  # thresholds on the signals

    def binned(self, exprs: Sequence[Expr], count: int) -> tuple[Array, Array]:
        if all(expr.type.finite for expr in exprs):
            return shared_groups(self.first.rows, self.second.rows, exprs)[:2]
        mine, theirs = self.first.rows[exprs[0]], self.second.rows[exprs[0]]
        if exprs[0].type.vector:
            sure = np.median(mine.max(axis=1))
            return tuple(2 * v.argmax(axis=1) + (v.max(axis=1) > sure) for v in (mine, theirs))
        mine, theirs = comparable(exprs[0], (self.first, self.second))
        looks = [sample.glance(20_000) for sample in (self.first, self.second)]
        weights = [
            s.weight[some] / s.count[some] for s, some in zip((self.first, self.second), looks, strict=True)
        ]
        edges = weighted_quantiles(
            np.append(mine[looks[0]], theirs[looks[1]]),
            np.concatenate([weight / weight.sum() for weight in weights]),
            np.arange(1, count) / count,
        )
        return np.searchsorted(edges, mine), np.searchsorted(edges, theirs)

    def tables_for(self, exprs: Sequence[Expr]) -> Iterator[Table]:
        own, strata, count = shared_groups(self.first.rows, self.second.rows, self.factor.given)
        hidden, values = self.first.rows.groups(self.hidden)
        rows = min(s.size for s in (self.first, self.second)) / count
        mine, theirs = self.binned(
            exprs, int(np.clip(rows / (2 * ROWS_PER_BIN), 3, max(MOST_BINS, 2 * values)))
        )
        width = int(max(mine.max(), theirs.max())) + 1
        every_value = np.prod([len(expr.type.levels) for expr in self.hidden])
        for stratum in range(count if values == every_value else 0):
            parts, inside = (
                [(own == stratum) & (hidden == value) for value in range(values)],
                strata == stratum,
            )
            if inside.any() and all(part.any() for part in parts):
                channel = np.array(
                    [np.bincount(mine[part], self.first.weight[part], width) for part in parts]
                )
                seen = np.bincount(theirs[inside], self.second.weight[inside], width)
                sizes, size = (
                    np.array([_size(self.first, part, mine) for part in parts]),
                    _size(self.second, inside, theirs),
                )
                channel, seen = share(channel, channel.sum(axis=1, keepdims=True)), seen / seen.sum()
                # Bins too thin for the statistic's law are pooled.
                thin = np.maximum(seen * min(size, 1e9), np.minimum(sizes, 1e9) @ channel) < ROWS_PER_BIN / 2
                channel, seen = (
                    np.column_stack([channel[:, ~thin], channel[:, thin].sum(axis=1)]),
                    np.append(seen[~thin], seen[thin].sum()),
                )
                if sizes.min() >= 3 and size >= 5:
                    yield Table(
                        channel[:, : len(seen) - (not thin.any())],
                        sizes,
                        seen[: len(seen) - (not thin.any())],
                        size,
                    )

    @cached_property
    def tables(self) -> list[list[Table]]:
        finite = [expr for expr in self.factor.of if expr.type.finite]
        signals = [[expr] for expr in self.factor.of if not expr.type.vector or expr.type.levels][
            :MOST_SIGNALS
        ]
        signals += [finite] * (len(finite) > 1 and math.prod(len(expr.type.levels) for expr in finite) <= 64)
        return [tables for exprs in signals if (tables := list(self.tables_for(exprs)))]

    @cached_property
    def sharp_tables(self) -> list[list[Table]]:
        """A share of positive calls beyond that of every class is one degree of freedom, not a dozen."""
        tests = [
            t
            for t in self.tests
            if t.type.binary and set(base_variables([t])) <= set(base_variables(self.factor.of))
        ]
        usable = [
            t
            for t in tests
            if self.first.rows.has(t)
            and self.second.rows.has(t)
            and not all(e.type.finite for e in self.factor.of)
        ]
        return [tables for test in usable[:2] if (tables := list(self.tables_for([test])))]

    def rejects(self, risk: float, slack: Slack | None) -> bool:
        if slack and len(self.factor.of) > 1:
            slack = slack.merged
        sharp = SHARP_PART if self.sharp_tables else 0
        for family, part in ((self.tables, 1 - sharp), (self.sharp_tables, sharp)):
            for tables in family:
                misfit, freedom = (
                    sum(table.misfit(slack) for table in tables),
                    max(1, sum(len(table.seen) - 1 for table in tables)),
                )
                one_sided = (
                    freedom == 1 and len(tables[0].channel) > 1 and np.ptp(tables[0].channel[:, 0]) > 0.2
                )
                if misfit > freedom and quantiles.chi_square_tail(misfit, freedom) / (
                    1 + one_sided
                ) < risk * part / len(family):
                    return True
        return False
