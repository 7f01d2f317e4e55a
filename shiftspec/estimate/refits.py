"""Can an unmixed law give back the signal that it was unmixed from?"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from attrs import frozen

from shiftspec.language.expr import Expr
from shiftspec.language.spec import Slack
from shiftspec.law import quantiles
from shiftspec.law.rows import Array, share, weighted_quantiles
from shiftspec.law.sample import Law

CUTS = 0.1, 0.3, 0.5, 0.7, 0.9
ROUGHNESS = 0.02  # a smooth fit misses a share by a little at any size
ROWS_IN_A_PIECE, MOST_PIECES = 60, 200
HELD_AT_AN_EDGE = 1.2  # a fit that cannot go further misses by more than a sample would


@frozen(eq=False, slots=False)
class Refit:
    fitted: Law
    seen: Law
    signal: Expr
    hidden: Sequence[Expr]

    def nearest(self, below: Array, wanted: Array) -> Array:
        """The shares below each cut. A real variable may be mixed in any way, smooth or not."""
        rows = self.fitted.rows
        reals = [e for e in self.hidden if not e.type.finite and not e.type.vector and rows.has(e)]
        found = np.asarray(below @ rows.weight / rows.weight.sum())
        if not reals or np.abs(found - wanted).max() < ROUGHNESS:
            return found
        from scipy.optimize import nnls

        count = int(np.clip(len(rows) / ROWS_IN_A_PIECE, 1, MOST_PIECES))
        piece = np.searchsorted(np.quantile(rows[reals[0]], np.arange(1, count) / count), rows[reals[0]])
        sums = np.array([np.bincount(piece, np.abs(rows.weight) * own) for own in (*below, 1)])
        options = (
            np.column_stack([share(sums, sums[-1]), [*found, 1]])
            * np.append(np.ones(len(CUTS)), 100)[:, None]
        )
        return np.asarray(options @ nnls(options, np.append(wanted, 100))[0])[:-1]

    @cached_property
    def misses(self) -> tuple[Array, Array]:
        """Of the share at or below each cut, with the standard error that it would have with no fitting."""
        seen, laws = self.seen.rows, (self.fitted, self.seen)
        cuts = weighted_quantiles(seen[self.signal].astype(float), np.abs(seen.weight), CUTS)
        mine, theirs = (law.rows[self.signal] <= cuts[:, None] for law in laws)
        wanted = theirs @ seen.weight / seen.weight.sum()
        sizes = (
            min((e.sample.effective_size(e.importance, True) for e in law.evidence), default=math.inf)
            for law in laws
        )
        noise = sum(1 / max(size, 1) for size in sizes)
        middle = np.clip(((found := self.nearest(mine, wanted)) + wanted) / 2, CUTS[0], CUTS[-1])
        return np.abs(found - wanted), HELD_AT_AN_EDGE * np.sqrt(middle * (1 - middle) * noise)

    def rejects(self, risk: float, slack: Slack | None) -> bool:
        (misses, errors), allowed = self.misses, ROUGHNESS + float(slack.distance if slack else 0)
        return bool((misses > allowed + quantiles.normal(1 - risk / (2 * len(CUTS))) * errors).any())
