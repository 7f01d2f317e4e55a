"""Random finite specs, and their answers by brute force. Nothing here imports shiftspec.

A spec states the source's whole law, or gives it a sample; either way the assumptions are then linear in the
target's cells. Small polytopes are solved by listing every vertex, larger ones by scipy.
"""

import random
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations, product

import numpy as np
from scipy.optimize import linprog


@dataclass
class Invariance:
    of: tuple
    given: tuple
    slack: tuple | None = None
    where: tuple | None = None  # a variable of `given`, and the value that it must not have


@dataclass
class Case:
    sizes: dict
    assumptions: list
    event: dict
    condition: dict
    source: dict | None = None  # its stated law, by cell; None if it only has a sample
    facts: tuple = ()  # event, condition, low, high
    observed: tuple = ()  # in the target's sample
    selected: tuple = ()  # those of them that the sample was selected on
    banned: tuple | None = None  # a variable, and a value outside the source's support

    @property
    def names(self):
        return list(self.sizes)

    @property
    def cells(self):
        return list(product(*map(range, self.sizes.values())))

    def indicator(self, event):
        return np.array(
            [all(cell[self.names.index(n)] == v for n, v in event.items()) for cell in self.cells], float
        )

    def assignments(self, names):
        return [
            dict(zip(names, values, strict=True))
            for values in product(*(range(self.sizes[n]) for n in names))
        ]

    def shown(self, law):
        """Rows that are 0 for each target law whose sample looks like this one's."""
        for event in self.assignments(self.observed):
            part, whole = self.indicator(event), self.indicator({name: event[name] for name in self.selected})
            yield part - (law @ part) / (law @ whole) * whole if law @ whole > 1e-12 else 0 * part

    def statements(self, rename=lambda name: name):
        def chance(event, condition):
            sides = [", ".join(f"{rename(n)} = {v}" for n, v in side.items()) for side in (event, condition)]
            return f"P({' | '.join(filter(None, sides))})"

        def listed(names):
            return ", ".join(map(rename, names))

        lines = [
            f"variable {rename(n)}: {{{', '.join(map(str, range(size)))}}}" for n, size in self.sizes.items()
        ]
        if self.source is None:
            banned = f"; support {rename(self.banned[0])} != {self.banned[1]}" if self.banned else ""
            lines.append(f"source old {{ observes {listed(self.names)}{banned} }}")
        else:
            stated = (
                f"{chance(dict(zip(self.names, cell, strict=True)), {})} = {p}"
                for cell, p in self.source.items()
            )
            lines.append(f"source old {{ {'; '.join(stated)} }}")
        facts = [
            f"{chance(e, c)} {f'= {low}' if low == high else f'in [{low}, {high}]'}"
            for e, c, low, high in self.facts
        ]
        facts += [f"observes {listed(self.observed)}"] * bool(self.observed)
        facts += [f"selected on {listed(self.selected)}"] * bool(self.selected)
        lines.append(f"target new {{ {'; '.join(facts)} }}")
        for place, a in enumerate(self.assumptions):
            where = f" where {rename(a.where[0])} != {a.where[1]}" if a.where else ""
            slack = f" within {a.slack[0]} {a.slack[1]}" if a.slack else ""
            lines.append(
                f"assume a{place}: "
                f"invariant P({listed(a.of)}{' | ' * bool(a.given)}{listed(a.given)}){where}{slack}"
            )
        return [*lines, f"claim c: {chance(self.event, self.condition)}"]


def random_case(seed, numbers):
    draw = random.Random(seed)
    sizes = {name: draw.choice([2, 2, 3]) for name in "abc"[: draw.choice([2, 3, 3])]}
    names = list(sizes)

    def split():
        chosen = draw.sample(names, draw.randint(1, len(names)))
        cut = (
            draw.randint(1, len(chosen))
            if len(chosen) == 1 or draw.random() < 0.15
            else draw.randint(1, len(chosen) - 1)
        )
        return tuple(chosen[:cut]), tuple(chosen[cut:])

    def event():
        return tuple({name: draw.randrange(sizes[name]) for name in side} for side in split())

    slacks = [("ratio", Fraction(3, 2)), ("odds", Fraction(2)), ("tv", Fraction(1, 10)), *[None] * 7]
    assumptions = []
    for of, given in (split() for _ in range(draw.choice([0, 1, 1, 1, 2, 2, 3]))):
        where = (given[0], 0) if given and draw.random() < 0.15 else None
        assumptions.append(Invariance(of, given, draw.choice(slacks), where))
    case = Case(sizes, assumptions, *event())
    case.banned = (draw.choice(names), 0) if draw.random() < 0.3 else None
    if not numbers:
        case.observed = tuple(draw.sample(names, draw.randint(0, len(names) - 1)))
        if seed % 5 == 3:
            case.observed = tuple(draw.sample(names, draw.randint(2, len(names))))
            case.selected = case.observed[:1]
        return case
    weights = np.array([draw.randint(1, 9) for _ in case.cells]) * (
        1 - case.indicator(dict([case.banned])) if case.banned else 1
    )
    case.source = {
        cell: Fraction(int(w), int(weights.sum())) for cell, w in zip(case.cells, weights, strict=True)
    }
    for _ in range(draw.randint(0, 3)):
        low = Fraction(draw.randint(1, 8), 20)
        case.facts += ((*event(), low, low + draw.choice([0, 0, Fraction(1, 5)])),)
    return case


def constraints(case, source):
    """Rows over the target's cells that must be 0, rows that must be at least 0, and events that must
    occur.
    """
    equal, at_least, occurs = [], [], []
    for event, condition, low, high in case.facts:
        top, bottom = case.indicator(event) * case.indicator(condition), case.indicator(condition)
        at_least += [top - float(low) * bottom, float(high) * bottom - top]
        occurs.append(bottom)
    for a in case.assumptions:
        for condition in case.assignments(a.given):
            whole = case.indicator(condition)
            if source @ whole == 0 or (a.where and condition[a.where[0]] == a.where[1]):
                continue
            parts = [case.indicator(event) * whole for event in case.assignments(a.of)]
            chances = [source @ part / (source @ whole) for part in parts]
            kind, size = (a.slack[0], float(a.slack[1])) if a.slack else (None, 1)
            if kind == "tv":  # the distance is the largest difference on any event
                for chosen in (c for k in range(1, len(parts)) for c in combinations(range(len(parts)), k)):
                    at_least.append(sum((chances[k] * whole - parts[k]) for k in chosen) + size * whole)
            for part, p in zip(parts, chances, strict=True) if kind != "tv" else ():
                low, high = (k * p / (1 - p + k * p) if kind == "odds" else k * p for k in (1 / size, size))
                (at_least if kind else equal).extend(
                    [part - low * whole, high * whole - part][: 2 if kind else 1]
                )
    return equal, at_least, occurs


def _maximum(objective, normaliser, equal, at_least):
    count = len(objective)
    rows = np.array([*np.eye(count), *at_least])
    if count <= 4 and len(rows) <= 16:
        systems = np.array([[normaliser, *chosen] for chosen in combinations([*rows, *equal], count - 1)])
        systems = systems[np.abs(np.linalg.det(systems)) > 1e-10]
        vertices = np.linalg.inv(systems)[:, :, 0]
        valid = (vertices @ rows.T > -1e-10).all(axis=1) & (
            np.abs(vertices @ np.array([np.zeros(count), *equal]).T) < 1e-10
        ).all(axis=1)
        return (vertices[valid] @ objective).max() if valid.any() else None
    solved = linprog(-objective, -rows, np.zeros(len(rows)), [normaliser, *equal], [1] + [0] * len(equal))
    return -solved.fun if solved.status == 0 else None


def solve(case, source, seen=None):
    """ "refuted", "undefined", or the claim's range. `seen` is a target law whose observed margin is kept."""
    equal, at_least, occurs = constraints(case, source)
    everything = np.ones(len(source))
    if seen is not None:
        equal += case.shown(seen)
    if any((_maximum(event, everything, equal, at_least) or 0) < 1e-9 for event in (everything, *occurs)):
        return "refuted"
    bottom = case.indicator(case.condition)
    if _maximum(bottom, everything, equal, at_least) < 1e-9:
        return "undefined"
    top = case.indicator(case.event) * bottom
    return -_maximum(-top, bottom, equal, at_least), _maximum(top, bottom, equal, at_least)


def generic_world(case, seed):
    """A random source law, and a target law well inside those that fit it."""
    draw = np.random.default_rng(seed)
    source = draw.dirichlet(np.ones(len(case.cells))) * (
        1 - case.indicator(dict([case.banned])) if case.banned else 1
    )
    source /= source.sum()
    equal, at_least, _ = constraints(case, source)
    rows, count = np.array([*np.eye(len(source)), *at_least]), len(source)
    corners = [
        linprog(
            -np.eye(count)[k] + draw.normal(size=count) / 100,
            -rows,
            np.zeros(len(rows)),
            [np.ones(count), *equal],
            [1] + [0] * len(equal),
        ).x
        for k in range(count)
    ]
    return source, draw.dirichlet(np.ones(count + 1)) @ np.array([*corners, source])


def is_world(case, source, target):
    equal, at_least, occurs = constraints(case, source)
    return (
        all(abs(row @ target) < 1e-7 for row in equal)
        and all(row @ target > -1e-7 for row in at_least)
        and all(event @ target > 0 for event in occurs)
        and min(source.min(), target.min()) >= 0
        and abs(source.sum() - 1) + abs(target.sum() - 1) < 1e-7
    )
