"""The best that a law can do within a slack of a given one."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from attrs import frozen

from shiftspec.language.spec import Slack
from shiftspec.law.rows import Array, share
from shiftspec.law.sample import Influence, Law


def band(chances: Array, slack: Slack, upper: bool) -> tuple[Array, Array]:
    """The limit on each probability taken alone, and its derivative in that probability."""
    size = float(slack.size) if upper or slack.kind == "tv" else 1 / float(slack.size)
    if slack.kind == "odds":
        spread = 1 + (size - 1) * chances
        return size * chances / spread, size / spread**2
    limit, slope = (
        (size * chances, size) if slack.kind == "ratio" else (chances + (size if upper else -size), 1.0)
    )
    return np.clip(limit, 0, 1), slope * ((limit >= 0) & (limit <= 1))


def within_slack(chances: Array, gain: Array, slack: Slack) -> tuple[Array, Array]:
    """For each row of probabilities: the law with the most gain, and what a change in each probability is
    worth.

    Values are raised to their upper limits in order of gain until the mass runs out. The one at which it does
    takes up any change in the others, so worth is `slope * (gain - its gain)`; the second result holds the
    slopes, with NaN at that pivot.
    """
    if chances.shape[1] == 2 and slack.kind != "ratio":  # the common case, without a sort
        second = gain[:, 1] > gain[:, 0]
        raised, slope = band(np.where(second, chances[:, 1], chances[:, 0]), slack, True)
        first_column = np.where(second, 1 - raised, raised)
        return np.column_stack([first_column, 1 - first_column]), np.column_stack(
            [np.where(second, np.nan, slope), np.where(second, slope, np.nan)]
        )
    rows, order = np.arange(len(chances))[:, None], np.argsort(-gain, axis=1, kind="stable")
    chances = chances[rows, order]
    if slack.kind == "tv":
        low, low_slope, high, high_slope = (
            np.zeros_like(chances),
            np.zeros_like(chances),
            chances.copy(),
            np.ones_like(chances),
        )
        high[:, 0] += float(slack.size)
    else:
        (low, low_slope), (high, high_slope) = band(chances, slack, False), band(chances, slack, True)
    left = (1 - low.sum(axis=1))[:, None] - (np.cumsum(high - low, axis=1) - (high - low))
    raised = np.clip(left, 0, high - low)
    pivot = np.minimum((left > high - low).sum(axis=1), chances.shape[1] - 1)[:, None]
    places = np.arange(chances.shape[1])
    best, slopes = np.empty_like(chances), np.empty_like(chances)
    best[rows, order] = low + raised
    slopes[rows, order] = np.where(places < pivot, high_slope, np.where(places > pivot, low_slope, np.nan))
    return best, slopes


def worth(gradient: Array, slopes: Array) -> Array:
    pivot = np.isnan(slopes)
    return np.asarray(np.nan_to_num(slopes) * (gradient - gradient[pivot][:, None]))


@frozen(eq=False)
class Moments:
    """Means of `features` (one row for each of the law's) that must equal those of `seen_features`
    under `seen`.
    """

    features: Array
    seen: Law
    seen_features: Array
    penalties: Array  # the most that meeting each is worth, in ranges of the gain


@frozen(eq=False, slots=False)
class Reweighting:
    """The rows of each group may shift weight within a slack.

    The groups keep their masses, unless `moments` decide.
    """

    law: Law
    groups: Array
    slack: Slack
    moments: Moments | None = None

    @cached_property
    def members(self) -> list[Array]:
        order = np.argsort(self.groups, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.groups[order])) + 1)

    @cached_property
    def masses(self) -> Array:
        return np.array([self.law.rows.weight[rows].sum() for rows in self.members])

    @cached_property
    def chances(self) -> list[Array]:
        return [
            share(self.law.rows.weight[rows], mass)[None]
            for rows, mass in zip(self.members, self.masses, strict=True)
        ]

    @cached_property
    def centre(self) -> Law:
        return self.best(np.zeros(len(self.groups)) if self.moments else np.arange(len(self.groups)) % 2.0)

    def respond(self, gain: Array) -> list[tuple[Array, Array]]:
        return [
            within_slack(chances, gain[rows][None], self.slack)
            for rows, chances in zip(self.members, self.chances, strict=True)
        ]

    def best(self, gain: Array) -> Law:
        if self.moments is not None:
            return self.best_mixture(gain, self.moments)
        responses, masses = self.respond(gain), self.masses / self.masses.sum()
        weight = np.zeros(len(gain))
        for rows, (best, _), mass in zip(self.members, responses, masses, strict=True):
            weight[rows] = mass * best[0]

        def pullback(gradient: Array, influence: Influence) -> None:
            between = np.zeros(len(gain))
            for rows, (best, _) in zip(self.members, responses, strict=True):
                between[rows] = (gradient[rows] @ best[0] - gradient @ weight) / self.masses.sum()
            self.law.pull(between + self.within_groups(gradient, responses, masses), influence)

        return self.law.reweighted(weight, pullback)

    def within_groups(
        self, gradient: Array, responses: Sequence[tuple[Array, Array]], masses: Array
    ) -> Array:
        slopes = np.zeros(len(gradient))
        for rows, chances, (_, response), mass, own in zip(
            self.members, self.chances, responses, masses, self.masses, strict=True
        ):
            value = worth(gradient[rows][None], response)[0]
            slopes[rows] = (value - value @ chances[0]) * mass / own
        return slopes

    def best_mixture(self, gain: Array, moments: Moments) -> Law:
        """Dantzig and Wolfe's method: a small program mixes the groups' best responses to its own prices."""
        import highspy

        wanted = np.append(
            moments.seen.rows.weight @ moments.seen_features / moments.seen.rows.weight.sum(), 1
        )
        scale, count = float(np.ptp(gain)) or 1.0, len(wanted)
        master = highspy.Highs()
        master.setOptionValue("output_flag", False)
        master.setOptionValue("time_limit", 60.0)  # HiGHS can loop on a degenerate program
        master.addRows(
            count, wanted, wanted, 0, np.zeros(count, np.int32), np.zeros(0, np.int32), np.zeros(0)
        )
        # Sampling error can put the means out of reach, so they may be missed, at a price that is steep but
        # finite.
        for place, penalty in enumerate(moments.penalties):
            for side in (1, -1):
                master.addCol(penalty, 0, np.inf, 1, np.array([place], np.int32), np.array([float(side)]))
        offered: list[tuple[int, Array]] = []
        prices, solution = np.zeros(count), None
        for _ in range(60):
            responses = self.respond(gain / scale + moments.features @ prices[:-1])
            before = len(offered)
            for group, (rows, (best, _)) in enumerate(zip(self.members, responses, strict=True)):
                column, value = np.append(best[0] @ moments.features[rows], 1), best[0] @ gain[rows] / scale
                if solution is None or value + prices @ column > 1e-7:
                    master.addCol(-value, 0, np.inf, count, np.arange(count, dtype=np.int32), column)
                    offered.append((group, best[0]))
            if len(offered) == before:
                break
            master.run()
            solution = master.getSolution()
            prices = np.array(solution.row_dual)
        assert solution is not None
        weight, masses = np.zeros(len(gain)), np.zeros(len(self.members))
        for (group, best), part in zip(offered, solution.col_value[2 * (count - 1) :], strict=True):
            weight[self.members[group]] += part * best
            masses[group] += part

        def pullback(gradient: Array, influence: Influence) -> None:
            # The prices are per unit of the gain that was maximised; the gradient is that gain, rescaled.
            centred = gain - gain @ weight
            priced = (
                prices[:-1]
                * scale
                * float(gradient @ (weight * centred))
                / max(float(centred @ (weight * centred)), 1e-300)
            )
            self.law.pull(
                self.within_groups(gradient + moments.features @ priced, responses, masses), influence
            )
            seen = moments.seen_features @ priced
            moments.seen.pull((wanted[:-1] @ priced - seen) / moments.seen.rows.weight.sum(), influence)

        return self.law.reweighted(weight, pullback)
