"""Two worlds, written out as tables."""

from collections.abc import Sequence

from shiftspec.findings import WorldTable
from shiftspec.identify.cells import cells_of
from shiftspec.identify.questions import plain_level
from shiftspec.language.expr import Expr, base_variables, roots
from shiftspec.plan import Setting
from shiftspec.worlds.problem import End, Problem
from shiftspec.worlds.program import at
from shiftspec.worlds.statements import mentions, statements_of

JUST_INSIDE = 1e-4


def tables_of(
    setting: Setting, problem: Problem, quantity: Expr, ends: Sequence[End]
) -> tuple[WorldTable, ...]:
    """Each is checked against the spec once more, as it will be shown.

    Variables that nothing mentions are constant.
    """
    present = [v for v in setting.spec.variables.values() if v in problem.space.points]
    spoken = roots([*present, *(e for s in statements_of(setting) for e in mentions(s))])
    padding = {
        v.name: plain_level(v.type.levels[0])
        for v in base_variables(setting.spec.variables.values())
        if v not in spoken and v.type.finite and v.type.levels
    }
    tables = []
    for witness in (end.witness for end in ends if end.witness):
        for point in (witness.edge, witness.near_edge(JUST_INSIDE), witness.near_edge(0.5)):
            value, world = problem.value(quantity, point), problem.world(point)
            if (
                value is not None
                and all(
                    at(form, point) > 1e-12 * (point is witness.edge) for form in problem.program.positive
                )
                and problem.accepts(world)
            ):
                tables.append(
                    WorldTable(value, *(cells_of(rows, present, padding) for rows in world.values()))
                )
                break
    return tuple(tables) if len(tables) == 2 and tables[1].value > tables[0].value else ()
