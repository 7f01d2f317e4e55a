"""Whether some cells show every way in which tests that join several numbers can come out together."""

from collections.abc import Sequence

import numpy as np

from shiftspec.language.expr import Const, Expr, Variable, base_variables, walk
from shiftspec.law.rows import Array, Rows, softmax

PROBES = 20_000


def _scattered(tests: Sequence[Expr]) -> Rows:
    """Values on every scale: equal, close, apart by one of the tests' own constants, and far apart."""
    random = np.random.default_rng(0)
    constants = [1.0, *(float(part.value) for part in walk(tests) if isinstance(part, Const))]

    def offsets() -> Array:
        sizes = [
            random.choice(constants, PROBES) * random.choice([0, 1, 1], PROBES),
            random.choice(constants, PROBES) * random.uniform(0, 2, PROBES),
            10 ** random.uniform(-3, 3, PROBES),
        ]
        return np.asarray(np.choose(random.integers(3, size=PROBES), sizes) * random.choice([-1, 1], PROBES))

    def chances(classes: int) -> Array:
        found = softmax(random.normal(size=(PROBES, classes)) * random.gamma(2, size=(PROBES, 1)))
        tied, cuts = np.arange(0, PROBES, 2), random.choice(np.clip(constants, 0, 1), PROBES // 2)
        place = tied, random.integers(classes, size=len(tied))
        found[tied] *= ((1 - cuts) / (1 - found[place]))[:, None]
        found[place] = cuts
        return found

    def values(variable: Variable) -> Array:
        kind = variable.type
        if kind.finite:
            return random.integers(max(1, len(kind.levels)), size=PROBES)
        if kind.vector:
            return chances(max(1, len(kind.levels)))
        low, high = map(float, kind.limits)
        return np.clip(shared * random.integers(2, size=PROBES) + offsets(), low, high)

    shared = offsets()
    return Rows({variable: values(variable) for variable in base_variables(tests)}, np.ones(PROBES))


def shows_all(cells: Rows, tests: Sequence[Expr]) -> bool:
    def outcomes(rows: Rows) -> set[tuple[int, ...]]:
        return set(map(tuple, np.column_stack([rows[test] for test in tests]).tolist()))

    with np.errstate(all="ignore"):
        return all(cells.groups([test])[1] > 1 for test in tests) and outcomes(_scattered(tests)) <= outcomes(
            cells
        )
