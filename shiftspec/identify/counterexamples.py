"""Two worlds for a spec whose samples have no numbers yet: draw a world, then keep what it would show
fixed.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction

import numpy as np
from attrs import evolve, frozen

from shiftspec.identify.drawing import DRAWS, MOST_CELLS, Draw, draw, world_on
from shiftspec.identify.numbers import classes_of, ignorance, outcomes_in, statements_for
from shiftspec.identify.planner import Planner
from shiftspec.language.expr import Expr, Role, Variable, base_variables, roots, terms, walk
from shiftspec.language.spec import KnownLaw, MissingAtRandom, Slack
from shiftspec.law.rows import Array
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import is_kinked
from shiftspec.plan import Observation, Setting
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.encode import encode, limit_by_slack
from shiftspec.worlds.problem import End, NoWorld, Problem
from shiftspec.worlds.program import Box, Linear, Program, at, combine, mass
from shiftspec.worlds.search import Witness
from shiftspec.worlds.sliding import slid
from shiftspec.worlds.space import Shape, Space, relevant_variables, space_for
from shiftspec.worlds.statements import BOTH, Link, Stated, Statement, Tilted, mentions
from shiftspec.worlds.verify import World, fits, look_alike

QUICK_CELLS = 300
APART = 1e-5
UNEXPLAINED = Slack("tv", Fraction(1, 10))  # what a tenth of the rows, blank for no known reason, could hide


@frozen(eq=False)
class Spread:
    """How far a quantity can move among worlds that look the same."""

    problem: Problem
    ends: tuple[End, End]
    as_if_ignorant: bool = False
    is_generic: bool = False

    @property
    def width(self) -> float:
        low, high = (end.reached for end in self.ends)
        return 0.0 if low is None or high is None else high - low


def _views(setting: Setting, statements: Sequence[Statement]) -> list[tuple[Observation, Slack | None]]:
    """All that two worlds must agree on. A known law counts: its stand-in may not vary between them."""
    views: list[tuple[Observation, Slack | None]] = []
    for seen in setting.observations:
        recorded = tuple(e for e in seen.variables if set(seen.blank).isdisjoint(base_variables([e])))
        views.append((evolve(seen, variables=recorded), None))
        for variable in seen.blank:
            slacks = [
                a.body.slack
                for a in setting.assumptions
                if isinstance(a.body, MissingAtRandom)
                and a.body.variable == variable
                and seen.role in setting.roles_of(a)
                and set(base_variables(a.body.given)) <= set(base_variables(recorded))
            ]
            shown = evolve(seen, variables=(variable,), selected_on=recorded)
            views += [(shown, slack) for slack in slacks or [UNEXPLAINED]]
    for statement in statements:
        if isinstance(statement, Stated) and isinstance(statement.line, KnownLaw):
            views.append((Observation("", statement.role, (statement.line.variable,)), None))
    return views


def _hold(program: Program, space: Space, cells: Array, seen: Observation, slack: Slack | None) -> None:
    """Add rows that keep what a sample shows as it is in these cells."""
    rows, side = space.rows, BOTH.index(seen.role)
    variables, given = ([e for e in exprs if rows.has(e)] for exprs in (seen.variables, seen.selected_on))
    (values, _), (slices, count) = rows.groups(variables), rows.groups(given)
    for part in range(count):
        inside = np.flatnonzero(slices == part)
        if (total := cells[side, inside].sum()) > 0:
            whole = mass((inside + 1 + side * space.size).tolist()) if given else {0: 1}
            parts: dict[int, Linear] = {}
            chances = {}
            for value in np.unique(values[inside]).tolist():
                members = inside[values[inside] == value]
                parts[value], chances[value] = (
                    mass((members + 1 + side * space.size).tolist()),
                    float(cells[side, members].sum() / total),
                )
            if slack:
                limit_by_slack(
                    program, slack, {v: program.share(p, p) for v, p in chances.items()}, parts, whole
                )
            else:
                program.equal_zero += [
                    combine((1, parts[v]), (-p, whole)) for v, p in list(chances.items())[1:]
                ]


def _lookalikes(
    setting: Setting,
    statements: Sequence[Statement],
    space: Space,
    cells: Array,
    views: Sequence[tuple[Observation, Slack | None]],
    checked: bool = True,
) -> tuple[Problem, Witness]:
    """The worlds that look like the one drawn, and that one as a point among them."""
    program = encode(statements, space, space.rows)
    held = [
        *views,
        *(
            (Observation("", role, tuple(base_variables(s.terms))), None)
            for s in statements
            if isinstance(s, Tilted)
            for role in BOTH
        ),
    ]
    for seen, slack in held:
        _hold(program, space, cells, seen, slack)
    # Overlap and rank hold in the world drawn, and so in every world found strictly inside.
    codes, count = space.rows.groups(v for v in space.points if not any(v in f.of for f in space.functions))
    for side, chances in enumerate(cells):
        members = [np.flatnonzero(codes == k) for k in np.flatnonzero(np.bincount(codes, chances, count))]
        program.positive += [mass((part + 1 + side * space.size).tolist()) for part in members]
    drawn = world_on(space, cells)

    def accepts(world: World) -> bool:
        return not checked or (
            fits(world, setting) and look_alike(drawn, world, [seen for seen, slack in views if not slack])
        )

    problem = Problem(statements, space, accepts, program=program, box=Box({}, {}))
    point = problem.point_of(cells)
    showing: dict[Link | None, set[Role]] = {
        link: _showing_roles(link, views, space) for link in set(program.links.values())
    }
    pins = {}
    for product in program.products:
        first = min(product.factor, default=0)
        role = BOTH[first > space.size]
        if (
            role in showing.get(program.links.get(product.share), ())
            and min(product.result, default=1) <= program.cells
        ) and at(product.factor, point) > 0:
            pins[product.share] = (float(point[product.share]),) * 2
    problem.box = problem.box.narrowed(pins)
    return problem, Witness(point, point)


def _showing_roles(link: Link, views: Sequence[tuple[Observation, Slack | None]], space: Space) -> set[Role]:
    """The domains in which a sample shows the linked factor."""
    rows, found = space.rows, set()
    for seen, slack in views:
        shown, selected = (
            [e for e in exprs if rows.has(e)]
            for exprs in ((*seen.variables, *seen.selected_on), seen.selected_on)
        )
        covers = rows.groups([*shown, *link.of, *link.given])[1] == rows.groups(shown)[1]
        if (
            not slack
            and seen.role in link.roles
            and covers
            and rows.groups([*link.given, *selected])[1] == rows.groups(link.given)[1]
        ):
            found.add(seen.role)
    return found - {"target"} if link.slack else found


def _shapes(
    planner: Planner, statements: Sequence[Statement], needed: Sequence[Expr], observed: Sequence[Expr]
) -> Iterator[tuple[Shape, int]]:
    """First merge variables that play the same part; if the space is still large, also those that fare
    alike.
    """
    everything = [*needed, *(e for s in statements for e in mentions(s))]
    variables, seen = relevant_variables(everything, observed)
    fixed = set(
        base_variables(p for p in walk([*everything, *seen]) if not isinstance(p, Variable) or p.definition)
    )
    fixed |= set(base_variables(e for s in statements if not isinstance(s, Link) for e in mentions(s)))
    free = sorted((v for v in variables if v not in fixed and not v.inputs), key=lambda v: v.name)
    parts: dict[Variable, list[object]] = {
        v: [
            tuple(v in o.variables for o in planner.setting.observations),
            tuple(v in o.selected_on for o in planner.setting.observations),
            tuple(v in (other.inputs or ()) for other in variables if other.inputs),
        ]
        for v in free
    }
    status = {v: tuple(part) for v, part in parts.items()}
    for place, link in enumerate(s for s in statements if isinstance(s, Link)):
        for side, members in enumerate((link.of, link.given, link.across)):
            for member in members:
                if isinstance(member, Variable) and member in parts:
                    parts[member].append((place, side))
    alike = {v: tuple(part) for v, part in parts.items()}
    yield Shape(0, _merge(alike, 1)), QUICK_CELLS
    if len(set(alike.values())) > 3:
        knowledge, nodes = planner.knowing("target", (), False), planner.nodes
        reachable = knowledge.derive.reachable(0, knowledge.direct)
        near = {
            e
            for s in statements
            if isinstance(s, Link) and not roots(needed).isdisjoint(s.of)
            for e in s.given
        }
        fate: dict[Variable, object] = {v: (status[v], bool(nodes.node(v) & reachable)) for v in free}
        for keep, constant in ((1, False), (2, False), (2, True), (0, True)):
            yield (
                Shape(
                    0,
                    _merge(dict(sorted(fate.items(), key=lambda item: item[0] not in near)), keep, constant),
                ),
                QUICK_CELLS,
            )
    yield Shape(0, _merge(alike, 1)), MOST_CELLS
    yield Shape(1, _merge(alike, 2)), MOST_CELLS


def _merge(
    kinds: "dict[Variable, object] | dict[Variable, tuple[object, ...]]", keep: int, constant: bool = False
) -> dict[Variable, Variable | None]:
    leaders: dict[object, list[Variable]] = {}
    merged: dict[Variable, Variable | None] = {}
    for variable, kind in kinds.items():
        ahead = leaders.setdefault(kind, [])
        if len(ahead) < keep:
            ahead.append(variable)
        else:
            merged[variable] = None if constant else ahead[0]
    return merged


def _spread_in(
    setting: Setting,
    statements: Sequence[Statement],
    space: Space,
    start: Draw,
    quantity: Expr,
    thorough: bool,
) -> Spread:
    views, cells = _views(setting, statements), start.cells
    problem, drawn = _lookalikes(setting, statements, space, cells, views)
    if problem.value(quantity, drawn.edge) is None:
        raise Undefined("it has no value in the worlds tried")
    hidden = outcomes_in(setting, quantity)
    blind = [
        (
            evolve(
                seen, variables=tuple(e for e in seen.variables if hidden.isdisjoint(base_variables([e])))
            ),
            slack,
        )
        for seen, slack in views
        if hidden and hidden.isdisjoint(base_variables(seen.selected_on))
    ]
    ignorant, unchecked = _lookalikes(
        setting, ignorance(setting, quantity, statements), space, cells, blind, checked=False
    )
    widest = [end.reached for end in ignorant.local_extremes(quantity, unchecked)]
    ends = problem.local_extremes(quantity, drawn, [w or 0.0 for w in widest])
    scale = max(1e-3, (widest[1] or 0) - (widest[0] or 0))

    def spread(ends: tuple[End, End]) -> Spread:
        misses = (abs((end.reached or 0) - (w or 0)) for end, w in zip(ends, widest, strict=True))
        return Spread(problem, ends, max(misses) < 1e-3 * scale, start.is_generic)

    if problem.is_polytope:
        return spread(ends)
    if not spread(ends).as_if_ignorant and not any(slack for _, slack in views):
        ends = slid(problem, quantity, -1, drawn, ends[0]), slid(problem, quantity, 1, drawn, ends[1])
    if thorough and spread(ends).width < APART:
        with suppress(OverBudget):
            problem.box = problem.search(budget=1e7).tightened(problem.box) or problem.box
        ends = problem.extremes(quantity, 3e5, drawn)
    return spread(ends)


def _with_selections(setting: Setting, quantity: Expr) -> list[Expr]:
    """A sample shows no margin without what it was selected on, so worlds must vary that too."""
    needed = [quantity]
    for _ in setting.observations:
        reached = roots(needed).union(*(s.variables for s in statements_for(setting, needed)))
        needed += [
            expr
            for seen in setting.observations
            if not reached.isdisjoint(roots(seen.variables))
            for expr in seen.selected_on
            if expr not in needed
        ]
    return needed


def spread_of(planner: Planner, quantity: Expr) -> Spread:
    """Raises `OverBudget` unless it finds two worlds, or a proof that there are none (a width of 0)."""
    setting = planner.setting
    needed = _with_selections(setting, quantity)
    statements = statements_for(setting, needed)
    observed = [e for seen in setting.observations for e in (*seen.variables, *seen.selected_on)]
    reason, tried = "no proof was found, and no two worlds that disagree", []
    for shape, most in _shapes(planner, statements, needed, observed):
        try:
            if shape in tried:
                continue
            space = space_for(
                statements, needed, observed, shape=shape, classes=classes_of(setting), most=most
            )
            tried.append(shape)
            draws = (draw(statements, space, setting, seed) for seed in range(DRAWS))
            found: list[Spread] = []
            for drawn in filter(None, draws):
                found.append(
                    _spread_in(
                        setting,
                        statements,
                        space,
                        drawn,
                        quantity,
                        thorough=len(shape.merged) < 8 and not found,
                    )
                )
                if (not found[-1].as_if_ignorant or space.size > 100) and (
                    found[-1].width > APART or not space.functions
                ):
                    break  # another draw could only show limits that these numbers happen not to impose
        except (OverBudget, Undefined) as error:
            reason = reason if tried[:-1] else str(error)
            continue
        apart = [spread for spread in found if spread.width > APART]
        if apart:
            return evolve(apart[0], as_if_ignorant=all(spread.as_if_ignorant for spread in apart))
        if found and _proves_one_value(found[0], quantity):
            return found[0]
        reason = "no proof was found, and no two worlds that disagree"
    raise OverBudget(reason)


def _proves_one_value(spread: Spread, quantity: Expr) -> bool:
    """Linear equations that fix a smooth quantity at random numbers fix it at almost all numbers."""
    problem = spread.problem
    if (
        not spread.is_generic
        or not problem.space.faithful
        or problem.space.functions
        or any(isinstance(s, Tilted) for s in problem.statements)
    ):
        return False
    kinked = is_kinked(quantity)
    start = spread.ends[0].witness
    with suppress(OverBudget, NoWorld):
        ranges = [problem.extremes(part, 3e5, start) for part in (terms(quantity) if kinked else [quantity])]
        return all(high.bound - low.bound < 1e-7 for low, high in ranges)
    return False
