"""Blanks in what an invariance is conditioned on, as slack in that invariance.

If b rows lack a label beside n that have a given one, then leaving them out moves that label's law of
anything by at most b / (n + b) in total variation.
"""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np
from attrs import evolve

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


def _loosened(assumption: Assumption, body: Invariance, distance: float) -> Assumption:
    own = body.slack.distance if body.slack else 0
    slack = Slack("tv", min(Fraction(1), Fraction(own) + Fraction(round(distance, 6))))
    return evolve(assumption, body=evolve(body, slack=slack))


def without_blanks(
    setting: Setting, samples: Mapping[str, Sample]
) -> tuple[Setting, dict[str, Sample], str] | None:
    """A source sample's complete rows, an invariance loosened to allow for the rest, and the cause."""
    for seen in (seen for seen in setting.observations if seen.role == "source" and seen.blank):
        for assumption in setting.assumptions:
            body, sample = assumption.body, samples[seen.name]
            if not isinstance(body, Invariance) or seen.selected_on:
                continue
            given = body.factor.given
            if set(seen.blank) <= set(given) and all(e.type.finite and sample.rows.has(e) for e in given):
                blank = sample.rows.blank_in(seen.blank)
                complete = evolve(seen, blank=(), selected_on=given)
                others = (other for other in setting.observations if other.role == "target")
                return (
                    evolve(
                        setting,
                        assumptions=(_loosened(assumption, body, _distance(sample, seen, body, blank)),),
                        observations=(complete, *others),
                    ),
                    {**samples, seen.name: sample.subset(~blank)},
                    f"{', '.join(v.name for v in seen.blank)} is blank in some rows of {seen.name}",
                )
    return None
