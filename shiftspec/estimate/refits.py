"""Does an unmixed law give back the signal that it was unmixed from?"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from attrs import frozen

from shiftspec.language.expr import Expr
from shiftspec.language.spec import Slack
from shiftspec.law import quantiles
from shiftspec.law.rows import weighted_quantiles
from shiftspec.law.sample import Influence, Law

CUTS = 0.1, 0.3, 0.5, 0.7, 0.9
# A smooth fit misses a share by a little at any size, and by more where it is held at the edge in few rows.
ROUGHNESS, FEW_ROWS = 0.02, 0.6


@frozen(eq=False, slots=False)
class Refit:
    fitted: Law
    seen: Law
    signal: Expr

    def misses(self) -> Iterator[tuple[float, float]]:
        """Of the share at or below each cut, with its standard error."""
        seen = self.seen.rows
        for cut in weighted_quantiles(seen[self.signal].astype(float), np.abs(seen.weight), CUTS):
            miss, influence = 0.0, Influence()
            for law, sign in ((self.fitted, 1), (self.seen, -1)):
                below, total = law.rows[self.signal] <= cut, law.rows.weight.sum()
                part = float(law.rows.weight @ below / total)
                law.pull(sign * (below - part) / total, influence)
                miss += sign * part
            yield abs(miss), math.sqrt(influence.variance()[0])

    @cached_property
    def measured(self) -> list[tuple[float, float]]:
        return list(self.misses())

    def rejects(self, risk: float, slack: Slack | None) -> bool:
        rows = min(law.effective_size for law in (self.fitted, self.seen))
        allowed = ROUGHNESS + FEW_ROWS / math.sqrt(max(rows, 1)) + float(slack.distance if slack else 0)
        errors = quantiles.normal(1 - risk / (2 * len(CUTS)))
        return any(miss > allowed + errors * error for miss, error in self.measured)
