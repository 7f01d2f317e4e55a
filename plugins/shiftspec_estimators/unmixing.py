"""Solving for a hidden law from the signals that it sends through a known channel."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from attrs import evolve, frozen

from shiftspec.plugin import (
    Array,
    Equation,
    Expr,
    Law,
    Plan,
    Rows,
    Samples,
    Take,
    Uncovered,
    Unmix,
    Unsupported,
    as_sample,
    classify,
    merged,
    share,
    shared_groups,
    show_all,
)
from shiftspec_estimators.inversion import by_inversion, goes_row_by_row
from shiftspec_estimators.mixtures import Mix, View, together
from shiftspec_estimators.remixing import Remix
from shiftspec_estimators.shapes import places_in
from shiftspec_estimators.sieve import Sieve
from shiftspec_estimators.smooth_outcome import of_numbers
from shiftspec_estimators.smooth_shares import of_levels

# Features of the channel's rows and of the rows seen, for one equation.
Featuriser: TypeAlias = Callable[[Law, Law, Equation, Unmix, Array, int], tuple[Array, Array]]
MOST_CELLS = 200


def law_of(plan: Plan, samples: Samples) -> Law:
    only = plan.steps[0]
    if (
        len(plan.steps) == 1
        and isinstance(only, Take)
        and isinstance(only.origin, str)
        and all(map(samples[only].rows.has, plan.keep))
    ):
        return samples[only].law
    return samples.law(plan)


def _one_hot(channel: Rows, seen: Rows, exprs: Sequence[Expr]) -> tuple[Array, Array]:
    mine, theirs, count = shared_groups(channel, seen, exprs)
    if count > MOST_CELLS:
        raise Unsupported(f"{show_all(exprs)} takes more than {MOST_CELLS} values together; use `likelihood`")
    return np.eye(count)[mine], np.eye(count)[theirs]


def _chances(
    channel: Law, seen: Law, equation: Equation, step: Unmix, hidden: Array, seed: int
) -> tuple[Array, Array]:
    """The chance of each hidden value given the signal, in the channel's own population."""
    outputs = [
        expr
        for expr in equation.signal
        if expr.type.limits == (0, 1) or expr.type.vector or len(equation.signal) == 1
    ]
    model = classify(
        as_sample(channel), hidden, int(hidden.max()) + 1, [*equation.signal, *step.strata], outputs, seed
    )
    return model.own().astype(np.float64), model(seen.rows).astype(np.float64)


def _cells(
    channel: Law, seen: Law, equation: Equation, step: Unmix, hidden: Array, seed: int
) -> tuple[Array, Array]:
    if all(expr.type.finite for expr in equation.signal):
        return _one_hot(channel.rows, seen.rows, equation.signal)
    mine, theirs = _chances(channel, seen, equation, step, hidden, seed)
    prior = channel.rows.weight @ mine
    return tuple(np.eye(len(prior))[share(chances, prior).argmax(axis=1)] for chances in (mine, theirs))


def _posteriors(
    channel: Law, seen: Law, equation: Equation, step: Unmix, hidden: Array, seed: int
) -> tuple[Array, Array]:
    few = all(expr.type.finite for expr in equation.signal) and channel.rows.groups(equation.signal)[
        1
    ] <= 3 * (hidden.max() + 1)
    if few or hidden.max() == 0:
        return _one_hot(channel.rows, seen.rows, equation.signal if few else ())
    return _chances(channel, seen, equation, step, hidden, seed)


def _efficient(view: View, shares: Array) -> View:
    """The likelihood's own score, tempered for the channel's sampling error (Tian, Zhang and Zhao, 2023)."""
    masses = np.bincount(view.hidden, view.channel_weight, len(shares))
    if view.channel_features.shape[1] != len(shares) or np.isin(view.channel_features[:50], (0, 1)).all():
        return view
    noise = (
        shares / (view.seen_size * view.seen_weight.sum())
        + share(shares**2, masses * view.channel_size)
        + 1e-12
    )
    prior = np.maximum(view.channel_weight @ view.channel_features, 1e-300)
    tilt = np.maximum(noise, noise.max() / 100) / prior
    mine, theirs = (f * tilt / (f @ tilt)[:, None] for f in (view.channel_features, view.seen_features))
    return evolve(view, channel_features=mine, seen_features=theirs)


def unmixed(plan: Plan, samples: Samples, featurise: Featuriser, seed: int) -> Law:
    (step,) = plan.steps
    assert isinstance(step, Unmix)
    if goes_row_by_row(step):
        return by_inversion(law_of(step.equations[0].seen, samples), step, plan, samples)
    laws = [(law_of(evolve(e.channel, lends=True), samples), law_of(e.seen, samples)) for e in step.equations]
    (channel, seen), is_finite = laws[0], all(expr.type.finite for expr in step.hidden)
    if not is_finite:
        sieve = Sieve(channel, seen, step, plan, seed)
        return sieve.law(of_numbers(sieve, samples))
    values, only = merged(channel.rows, step.hidden)[0], step.hidden[0]
    if len(step.hidden) == 1 and (
        absent := [k for c, k in enumerate(only.type.levels) if c not in values[only]]
    ):
        raise Uncovered(f"no row of the channel's sample has {show_all(step.hidden)} = {absent[0]}")
    if not all(expr.type.finite for expr in step.strata):
        sieve = Sieve(channel, seen, step, plan, seed)
        return sieve.law(of_levels(sieve))
    strata = merged(seen.rows, step.strata)[0]
    views: list[list[View]] = [[] for _ in range(len(strata))]
    for equation, (lent, shown) in zip(step.equations, laws, strict=True):
        own = places_in(lent.rows, values, step.hidden)
        features, sizes = (
            featurise(lent, shown, equation, step, np.maximum(own, 0), seed),
            [law.effective_size / law.rows.weight.sum() for law in (lent, shown)],
        )
        lent_strata, shown_strata = (places_in(law.rows, strata, step.strata) for law in (lent, shown))
        for stratum, found in enumerate(views):
            mine, theirs = (
                np.flatnonzero((lent_strata == stratum) & (own >= 0)),
                np.flatnonzero(shown_strata == stratum),
            )
            if len(theirs) and len(np.unique(own[mine])) == len(values):
                found.append(
                    View(lent, mine, own[mine], features[0][mine], shown, theirs, features[1][theirs], *sizes)
                )
    demand = strata.weight / strata.weight.sum()
    solved = [stratum for stratum, found in enumerate(views) if found and found[0].channel is channel]
    if (lacking := 1 - demand[solved].sum()) > 1e-9 and (not step.strata or not solved or lacking > 0.1):
        raise Uncovered(
            f"in some values of {show_all(step.strata)}, "
            f"the channel's sample lacks a value of {show_all(step.hidden)}"
        )
    demand = demand[solved] / demand[solved].sum()
    # Tuned to all strata at once: features that followed one stratum's noise would bias it.
    rough = demand @ [Mix(views[stratum], len(values)).shares for stratum in solved]
    mixes = [Mix([_efficient(view, rough) for view in views[stratum]], len(values)) for stratum in solved]
    return Remix(together(mixes, demand), demand).law(float(lacking), step, plan, samples.confidence)


def _not_unmixing(plan: Plan) -> str | None:
    if plan.partial or len(plan.steps) != 1 or not isinstance(plan.steps[0], Unmix):
        return "it solves for a hidden law, and this plan does not"
    return None


@frozen
class Likelihood:
    """Unmixes by the score equations of a calibrated likelihood."""

    def declines(self, plan: Plan) -> str | None:
        return _not_unmixing(plan)

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        return unmixed(plan, samples, _posteriors, seed)


@frozen
class Confusion:
    """Unmixes by inverting a confusion matrix."""

    def declines(self, plan: Plan) -> str | None:
        return _not_unmixing(plan)

    def fit(self, plan: Plan, samples: Samples, seed: int) -> Law:
        return unmixed(plan, samples, _cells, seed)
