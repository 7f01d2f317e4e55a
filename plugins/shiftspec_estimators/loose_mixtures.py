"""The laws that slack in a channel allows."""

from collections.abc import Sequence

import numpy as np

from shiftspec.plugin import (
    Law,
    Moments,
    Plan,
    Reweighting,
    Slack,
    Unmix,
    Worlds,
    merged,
    padded,
    share,
    unsigned,
)
from shiftspec_estimators.mixtures import Mix
from shiftspec_estimators.shapes import places_in


def with_slack(mixes: Sequence[Mix], step: Unmix, plan: Plan, slack: Slack) -> Worlds:
    """Keeps only the equations that the estimate uses, so its bounds are outer ones."""
    channel, seen = mixes[0].views[0].channel, mixes[0].views[0].seen
    width = mixes[0].views[0].channel_features.shape[1]
    features, seen_features = (
        np.zeros((len(channel.rows), width * len(mixes))),
        np.zeros((len(seen.rows), width * len(mixes))),
    )
    for place, (view,) in enumerate(mix.views for mix in mixes):
        columns = slice(place * width, (place + 1) * width)
        features[view.channel_rows, columns], seen_features[view.seen_rows, columns] = (
            view.channel_features,
            view.seen_features,
        )
    groups, signal = (*step.hidden, *step.strata), step.equations[0].signal
    keep = list(dict.fromkeys([*plan.keep, *groups, *(expr for expr in signal if expr.type.finite)]))
    law = Law(channel.rows.take(slice(None), keep), channel.pullback, channel.evidence)
    if all(expr.type.finite for expr in (*keep, *signal)):
        cells, index = merged(law.rows, keep)
        features = share(
            np.array([np.bincount(index, law.rows.weight * column) for column in features.T]), cells.weight
        ).T
        law = Law(
            cells, lambda gradient, influence: channel.pull(gradient[index], influence), channel.evidence
        )
    law = unsigned(law)
    # mass may move to values never seen, whose features could be any that occur in the stratum
    if slack.kind == "tv":
        whole = padded(law, groups, copies=width)
        extra = whole.rows.take(slice(len(law.rows), None))
        stratum = places_in(
            extra, seen.rows.take(np.array([mix.views[0].seen_rows[0] for mix in mixes])), step.strata
        )
        corner = np.repeat(np.arange(width), len(extra) // width) + width * stratum
        law, features = (
            whole,
            np.concatenate([features, np.eye(features.shape[1])[corner] * (stratum >= 0)[:, None]]),
        )
    # Well above what a mean is worth with no slack, so that only one that is out of reach is missed.
    penalties = np.repeat([2 + 8 * np.abs(mix.solver).max() for mix in mixes], width)
    solved = seen_features.any(axis=1)
    shown = seen.reweighted(
        seen.rows.weight * solved, lambda gradient, influence: seen.pull(gradient * solved, influence)
    )
    moments = Moments(features, shown, seen_features, penalties)
    return Reweighting(law, law.rows.groups(groups)[0], slack, moments)
