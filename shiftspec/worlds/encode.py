"""Statements as a program over the cells of a space."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction

import numpy as np
from attrs import evolve, frozen

from shiftspec.language.arithmetic import is_finite
from shiftspec.language.expr import Curve, Expr, Mean, Number, Op, base_variables, terms
from shiftspec.language.spec import Fact, KnownLaw, Slack, Support
from shiftspec.law.rows import Array, Rows, distinct, tilt_design
from shiftspec.metrics.curves import Undefined
from shiftspec.metrics.measure import conditions_of
from shiftspec.worlds.budget import OverBudget
from shiftspec.worlds.forms import Compiler, NotAlgebraic
from shiftspec.worlds.laws import chance_below
from shiftspec.worlds.program import UNIT, Linear, Product, Program, combine, mass
from shiftspec.worlds.space import Space
from shiftspec.worlds.statements import BOTH, Link, Stated, Statement, Tilted

SMALLEST_FACT = 1e-8


@frozen(eq=False)
class Tie:
    """A link as arrays over the cells of both domains: `outcome` has one law in all slices of a group."""

    link: Link
    cells: Array
    outcome: Array
    slices: Array
    group: Array


def ties_of(statements: Iterable[Statement], space: Space) -> list[Tie]:
    """Links that say the same about these cells, or nothing, are left out."""
    rows, size = space.rows, space.size
    labels: dict[bytes, Array] = {}
    kinds: dict[Expr, bytes] = {}

    def codes(exprs: Sequence[Expr]) -> Array:
        for expr in exprs:
            if expr not in kinds:
                found = rows.groups([expr])[0]
                kinds[expr] = found.tobytes()
                labels[kinds[expr]] = found
        return np.tile(distinct([labels[kind] for kind in sorted({kinds[e] for e in exprs})], size)[0], 2)

    ties: dict[object, Tie] = {}
    for link in [*(s for s in statements if isinstance(s, Link)), *space.functions]:
        cells = np.flatnonzero(
            np.repeat([role in link.roles for role in BOTH], size)
            & np.tile(rows.mask([] if link.where is None else [link.where]), 2)
        )
        group, outcome = codes(link.given)[cells], codes(link.of)[cells]
        slices, slice_count = distinct([group, cells // size, codes(link.across)[cells]], len(cells))
        groups = len(np.unique(group))
        if slice_count > groups and distinct([group, outcome], len(cells))[1] > groups:
            key = (
                cells.tobytes(),
                outcome.tobytes(),
                slices.tobytes(),
                group.tobytes(),
                link.slack,
                link.certain,
            )
            ties.setdefault(key, Tie(link, cells, outcome, slices, group))
    return list(ties.values())


def limit_by_slack(
    program: Program, slack: Slack, shares: Mapping[int, int], parts: Mapping[int, Linear], whole: Linear
) -> None:
    """Keep the law `parts / whole` within a slack of the law `shares`."""
    size, distances = slack.size, []
    for outcome, share in shares.items():
        actual, expected = parts.get(outcome, {}), program.times(share, whole)
        if slack.kind == "tv":
            distances.append(mass([program.column()]))
            program.nonnegative += [
                combine((1, distances[-1]), (side, actual), (-side, expected)) for side in (1, -1)
            ]
        else:
            both = program.times(share, actual) if slack.kind == "odds" else {}
            program.nonnegative += [
                combine((size, a), (-1, b), (1 - size, both))
                for a, b in ((actual, expected), (expected, actual))
            ]
    if distances:
        program.nonnegative.append(combine((2 * size, whole), *((-1, distance) for distance in distances)))


def _encode_tie(program: Program, tie: Tie) -> None:
    table: dict[int, dict[int, dict[int, dict[int, Number]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(dict))
    )
    for cell, outcome, part, group in zip(
        *(a.tolist() for a in (tie.cells, tie.outcome, tie.slices, tie.group)), strict=True
    ):
        table[group][part][outcome][cell + 1] = 1
    link = tie.link
    for slices in table.values():
        outcomes = sorted({outcome for parts in slices.values() for outcome in parts})
        if len(outcomes) < 2 or len(slices) < 2:
            continue
        shares = {outcome: program.share(0, 1, link.of) for outcome in outcomes}
        program.equal_zero.append(combine((1, mass(shares.values())), (-1, UNIT)))
        program.links |= dict.fromkeys(shares.values(), link)
        program.whole.update(shares.values() if link.certain else ())
        laws: list[Mapping[int, Linear]] = list(slices.values())
        if link.across:  # each domain's slices taken together have that law too, which often pins it
            for source in (True, False):
                mine = [
                    law
                    for law in slices.values()
                    if (min(min(p) for p in law.values()) <= program.cells // 2) == source
                ]
                laws += [{o: combine(*((1, law.get(o, {})) for law in mine)) for o in outcomes}] * (
                    len(mine) > 1
                )
        for place, law in enumerate(laws):
            whole = mass(column for part in law.values() for column in part)
            if link.slack and place:
                limit_by_slack(program, link.slack, shares, law, whole)
            else:
                program.products += [
                    Product(law.get(outcome, {}), share, whole) for outcome, share in shares.items()
                ]


def _encode_summaries(program: Program, tie: Tie, values: Array) -> None:
    """A tie also ties the mean of anything that it covers.

    That adds nothing true, but a stated mean then pins it.
    """
    values, link = np.tile(values, 2)[tie.cells], tie.link
    (kinds, count), (pairs, outcomes) = (
        distinct([values], len(values)),
        distinct([tie.group, tie.outcome], len(values)),
    )
    if distinct([pairs, kinds], len(values))[1] > outcomes or distinct([tie.group, kinds], len(values))[
        1
    ] == outcomes <= 2 * len(np.unique(tie.group)):
        return
    if link.slack:
        slack = link.slack.merged
        if count == 2:
            _encode_tie(program, evolve(tie, link=evolve(link, slack=slack), outcome=kinds))
        return
    for group in np.unique(tie.group):
        mine = tie.group == group
        if len(set(values[mine])) > 1 and len(parts := np.unique(tie.slices[mine])) > 1:
            share = program.share(min(values[mine]), max(values[mine]), link.of)
            for inside in (tie.slices == part for part in parts):
                columns = (tie.cells[inside] + 1).tolist()
                program.products.append(
                    Product(
                        {c: v for c, v in zip(columns, values[inside], strict=True) if v},
                        share,
                        mass(columns),
                    )
                )


def _encode_fact(compiler: Compiler, fact: Fact) -> None:
    program, quantity, low, high = compiler.program, fact.quantity, fact.low, fact.high
    if any(end and -SMALLEST_FACT < end < SMALLEST_FACT for end in (low, high)):
        raise OverBudget(f"a fact smaller than {SMALLEST_FACT:g} is beyond the precision of the search")
    if isinstance(quantity, Op) and quantity.name == "sqrt":
        quantity, low, high = quantity.args[0], max(low, 0) ** 2, high**2
    shares = set(program.ranges)
    try:
        for term in terms(quantity):
            for conditions in conditions_of(term):
                compiler.chance(term.role, conditions)
        if any(isinstance(term, Curve) for term in terms(quantity)):
            # Left out of the program, which then bounds from outside; every world shown still obeys it.
            return
        form = compiler.form(quantity)
    except NotAlgebraic:
        return
    except Undefined:
        program.equal_zero.append(UNIT)
        return
    finally:
        program.blocks |= dict.fromkeys(program.ranges.keys() - shares, fact)
    rows = [
        combine((sign, form.top), (-sign * end, form.bottom))
        for sign, end in ((1, low), (-1, high))
        if is_finite(end)
    ]
    if low == high:
        program.equal_zero.append(rows[0])
    else:
        (program.positive if fact.strict else program.nonnegative).extend(rows)


def law_masses(law: KnownLaw, space: Space) -> list[tuple[Array, Number]]:
    regions, place = space.regions[law.variable]
    chances = [
        Fraction(chance_below(law, region.high)) - Fraction(chance_below(law, region.low))
        for region in regions
    ]
    total = sum(chances) or 1  # under 1 where the variable's limits cut the law
    return [(place == k, chance / total) for k, chance in enumerate(chances)]


def supported(statements: Sequence[Statement], space: Space) -> Array:
    """For each domain and cell, whether the `support` lines allow it and a tilt, which keeps a support, can
    reach it.
    """
    allowed = np.ones((2, space.size), bool)
    for statement in statements:
        if isinstance(statement, Stated) and isinstance(statement.line, Support):
            allowed[BOTH.index(statement.role)] &= space.rows.mask([statement.line.condition])
    for tilt in (statement.terms for statement in statements if isinstance(statement, Tilted)):
        codes, count = space.rows.groups(base_variables(tilt))
        in_both = np.all([np.bincount(codes, side, count) > 0 for side in allowed], axis=0)
        allowed &= in_both[codes] & np.isfinite(tilt_design(tilt, space.rows)).all(axis=1)
    return allowed


def encode(
    statements: Sequence[Statement], space: Space, rows: Rows, possible: Array | None = None
) -> Program:
    """`rows` are the space's own, exact or not. Links say nothing about cells known not to be `possible`.

    With `possible` comes a fuller program, for when the plain one was not linear.
    """
    program = Program(2 * space.size, 2 * space.size + 1)
    compiler = Compiler(program, rows)
    for role in BOTH:
        program.equal_zero.append({**mass(compiler.columns(role, rows.mask(()))), 0: -1})
    for statement in statements:
        if isinstance(statement, Stated):
            match line := statement.line:
                case Fact():
                    _encode_fact(compiler, line)
                case KnownLaw():
                    for inside, chance in law_masses(line, space):
                        program.equal_zero.append(
                            {**mass(compiler.columns(statement.role, inside)), 0: -chance}
                        )
    summaries = possible is not None
    live = (supported(statements, space) if possible is None else possible).ravel()
    program.equal_zero.append(mass((np.flatnonzero(~live) + 1).tolist()))
    facts = [s.line for s in statements if isinstance(s, Stated) and isinstance(s.line, Fact)]
    averaged = dict.fromkeys(
        term.of for fact in facts for term in terms(fact.quantity) if isinstance(term, Mean)
    )
    stated = (
        [v for v in map(rows.numbers, averaged) if np.isfinite(v.astype(float)).all()] if summaries else []
    )
    for tie in ties_of(statements, space):
        kept = live[tie.cells]
        live_tie = Tie(tie.link, tie.cells[kept], tie.outcome[kept], tie.slices[kept], tie.group[kept])
        _encode_tie(program, live_tie)
        for values in stated if kept.any() and not tie.link.certain else ():
            _encode_summaries(program, live_tie, values)
    return program
