"""Does a world fit the spec? Read straight from the spec's own lines, sharing no code with the search."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from shiftspec.language.expr import Expr, Role, Variable, base_variables
from shiftspec.language.spec import Assumption, Diagram, Domain, Independence, Invariance, Slack, Tilt
from shiftspec.law.rows import Rows, tilt_design
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.definitions import expanded
from shiftspec.metrics.measure import value_in
from shiftspec.plan import Observation, Setting, variables_of

World: TypeAlias = Mapping[Role, Rows]
Table: TypeAlias = dict[Hashable, dict[Hashable, float]]
TOLERANCE = 1e-8


def _table(rows: Rows, of: Sequence[Expr], given: Sequence[Expr], where: Expr | None = None) -> Table:
    """For each value of `given` that occurs, the mass of each value of `of`."""
    live = np.flatnonzero((rows.weight > 0) & rows.mask([] if where is None else [where]))

    def keys(exprs: Sequence[Expr]) -> list[bytes]:
        values = (
            np.column_stack([np.zeros(len(live)), *(rows[expr][live] for expr in exprs)]).astype(float) + 0.0
        )
        return [row.tobytes() for row in values]

    table: Table = defaultdict(lambda: defaultdict(float))
    for outcome, condition, weight in zip(keys(of), keys(given), rows.weight[live].tolist(), strict=True):
        table[condition][outcome] += weight
    return table


def _close(
    first: Mapping[Hashable, float], second: Mapping[Hashable, float], slack: Slack | None = None
) -> bool:
    old, new = sum(first.values()), sum(second.values())
    room = TOLERANCE + 1e-12 / min(old, new)
    pairs = [(first.get(key, 0) / old, second.get(key, 0) / new) for key in first.keys() | second.keys()]
    if slack is None or slack.kind == "tv":
        return sum(abs(p - q) for p, q in pairs) / 2 <= room + (slack.size if slack else 0)
    if slack.kind == "odds":
        pairs = [(p * (1 - q), q * (1 - p)) for p, q in pairs]
    return all(max(p, q) <= float(slack.size) * (min(p, q) + room) for p, q in pairs)


def _agree(first: Table, second: Table, slack: Slack | None = None) -> bool:
    return all(_close(first[key], second[key], slack) for key in first.keys() & second.keys())


def _independent(rows: Rows, left: Sequence[Expr], right: Sequence[Expr], given: Sequence[Expr]) -> bool:
    overall, width = _table(rows, left, given), 8 * (1 + sum(rows[e][:1].size for e in given))
    return all(
        isinstance(key, bytes) and _close(overall[key[:width]], law)
        for key, law in _table(rows, left, [*given, *right]).items()
    )


def _follows(rows: Rows, diagram: Diagram) -> bool:
    """The law is the product of each variable's law given its parents."""
    live = rows.take(rows.weight > 0)
    product = np.ones(len(live))
    for variable, parents in diagram.parents:
        family, above = live.groups([variable, *parents])[0], live.groups(parents)[0]
        product *= np.bincount(family, live.weight)[family] / np.bincount(above, live.weight)[above]
    joint = live.groups(variable for variable, _ in diagram.parents)[0]
    return bool(np.abs(np.bincount(joint, live.weight)[joint] - product).max() <= TOLERANCE)


def _is_tilt(world: World, terms: Sequence[Expr]) -> bool:
    codes, count = world["source"].groups(base_variables(terms))
    source, target = (
        np.bincount(codes, rows.weight, count)[codes] for rows in (world["source"], world["target"])
    )
    if ((source > 0) != (target > 0)).any():
        return False
    design, ratio = (
        tilt_design(terms, world["source"])[source > 0],
        np.log(target[source > 0] / source[source > 0]),
    )
    return bool(
        np.isfinite(design).all()
        and np.abs(design @ np.linalg.lstsq(design, ratio, rcond=None)[0] - ratio).max() <= 1e-6
    )


def _obeys(world: World, assumption: Assumption, roles: Iterable[Role]) -> bool:
    match body := assumption.body:
        case Invariance():
            source, target = (
                _table(rows, body.factor.of, body.factor.given, body.where) for rows in world.values()
            )
            return _agree(source, target, body.slack)
        case Independence():
            return all(_independent(world[role], body.left, body.right, body.given) for role in roles)
        case Tilt():
            return _is_tilt(world, body.terms)
        case Diagram():
            stable = ((variable, parents) for variable, parents in body.parents if variable in body.stable)
            return all(_follows(world[role], body) for role in (world if body.stable else roles)) and all(
                _agree(
                    _table(world["source"], [variable], parents), _table(world["target"], [variable], parents)
                )
                for variable, parents in stable
            )
    return True


def _has_its_facts(world: World, domain: Domain, setting: Setting) -> bool:
    rows = world[domain.role]
    for fact in domain.facts:
        quantity = expanded(fact.quantity, setting.spec.models)
        if rows.has(quantity):
            try:
                value = value_in(quantity, world)
            except Undefined:
                return False
            if (
                not fact.low - TOLERANCE * (1 + abs(value))
                <= value
                <= fact.high + TOLERANCE * (1 + abs(value))
            ):
                return False
    return all(
        rows.weight[~rows.mask([s.condition])].sum() <= 1e-12
        for s in domain.supports
        if rows.has(s.condition)
    )


def fits(world: World, setting: Setting) -> bool:
    """Lines about variables that the world leaves out are another component's concern."""
    target = world["target"]
    if any(rows.weight.min() < 0 or abs(rows.weight.sum() - 1) > TOLERANCE for rows in world.values()):
        return False
    either = target.weighted(
        sum((rows.weight * (rows.weight > 1e-12) for rows in world.values()), np.zeros(len(target)))
    )
    for output in target.columns:
        if (
            isinstance(output, Variable)
            and output.inputs
            and all(map(target.has, output.inputs))
            and (any(len(values) > 1 for values in _table(either, [output], output.inputs).values()))
        ):
            return False
    return all(_has_its_facts(world, domain, setting) for domain in setting.domains) and all(
        _obeys(world, assumption, setting.roles_of(assumption))
        for assumption in setting.assumptions
        if all(map(target.has, variables_of(assumption)))
    )


def look_alike(first: World, second: World, observations: Iterable[Observation]) -> bool:
    for seen in observations:
        rows = first[seen.role], second[seen.role]
        variables, given = (
            [e for e in exprs if rows[0].has(e)] for exprs in (seen.variables, seen.selected_on)
        )
        one, other = (_table(side, variables, given) for side in rows)
        if not _agree(one, other):
            return False
    return True
