"""Blanks in what an invariance is conditioned on, as slack in that invariance.

If b rows lack a label beside n that have a given one, then leaving them out moves that label's law of
anything by at most b / (n + b) in total variation.
"""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np
from attrs import evolve, frozen

from shiftspec.language.expr import base_variables
from shiftspec.language.spec import Assumption, Invariance, Slack
from shiftspec.law import quantiles
from shiftspec.law.sample import Sample
from shiftspec.plan import Observation, Setting


def _distance(sample: Sample, seen: Observation, body: Invariance, blank: np.ndarray) -> float:
    """In the cell with the fewest labels beside its blanks, allowing for the sampling error of that share."""
    given = body.factor.given
    strata = [expr for expr in given if set(seen.blank).isdisjoint(base_variables([expr]))]
    (cells, _), (places, count) = sample.rows.groups(given), sample.rows.groups(strata)
    lacking = np.bincount(places, sample.weight * blank, count)[places]
    having = np.bincount(cells, sample.weight * ~blank)[cells]
    worst = int(np.argmax(np.where(blank, 0, lacking / np.maximum(having + lacking, 1e-300))))
    rows = having[worst] + lacking[worst]
    return quantiles.proportion_limits(float(lacking[worst] / rows), float(rows), 0.2)[1]


def loosened(slack: Slack | None, distance: float) -> Slack:
    return Slack(
        "tv", min(Fraction(1), Fraction(slack.distance if slack else 0) + Fraction(round(distance, 6)))
    )


@frozen(eq=False)
class CompleteRows:
    """A source sample's complete rows, in a setting whose one `assumption` is looser by `distance`."""

    setting: Setting
    samples: Mapping[str, Sample]
    assumption: Assumption  # as it was written
    slack: Slack | None  # likewise
    distance: float
    cause: str


def without_blanks(setting: Setting, samples: Mapping[str, Sample]) -> CompleteRows | None:
    for seen in (seen for seen in setting.observations if seen.role == "source" and seen.blank):
        for assumption in setting.assumptions:
            body, sample = assumption.body, samples[seen.name]
            if not isinstance(body, Invariance) or seen.selected_on:
                continue
            given = body.factor.given
            if set(seen.blank) <= set(given) and all(e.type.finite and sample.rows.has(e) for e in given):
                blank = sample.rows.blank_in(seen.blank)
                distance = _distance(sample, seen, body, blank)
                looser = evolve(assumption, body=evolve(body, slack=loosened(body.slack, distance)))
                others = (other for other in setting.observations if other.role == "target")
                complete = evolve(seen, blank=(), selected_on=given)
                return CompleteRows(
                    evolve(setting, assumptions=(looser,), observations=(complete, *others)),
                    {**samples, seen.name: sample.subset(~blank)},
                    assumption,
                    body.slack,
                    distance,
                    f"{', '.join(v.name for v in seen.blank)} is blank in some rows of {seen.name}",
                )
    return None
