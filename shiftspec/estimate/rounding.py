"""A number that only one table rounds. The values between its steps are not a gap."""

from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Expr
from shiftspec.law.rows import Array
from shiftspec.law.sample import Sample

LOOKED_AT, FEWEST_STEPS = 4000, 6


def _grid(values: Array) -> tuple[float, float] | None:
    """A value and the step to the next, if they repeat at even steps."""
    steps = np.diff(distinct := np.unique(values))
    if not FEWEST_STEPS <= len(steps) <= len(values) / 3:
        return None
    step = float(np.median(steps))
    return (float(distinct[len(steps) // 2]), step) if np.isclose(steps, step, 0.01, 0).mean() > 0.7 else None


def rounded_alike(samples: Sequence[Sample], reals: Sequence[Expr]) -> Sequence[Sample]:
    for expr in reals:
        looks = [sample.rows[expr][sample.glance(LOOKED_AT)] for sample in samples]
        looks = [values[np.isfinite(values)] for values in looks]
        if grids := [grid for values in looks if (grid := _grid(values))]:
            origin, step = max(grids, key=lambda grid: grid[1])
            places = (np.concatenate(looks) - origin) / step
            if (np.abs(places - places.round()) > 0.02).mean() > 0.01:
                samples = [
                    s.with_columns({expr: origin + step * ((s.rows[expr] - origin) / step).round()})
                    for s in samples
                ]
    return samples
