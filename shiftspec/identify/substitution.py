"""Terms whose value is known outright: from a stated law, from a fact, or because they carry over."""

import random
from collections.abc import Mapping
from fractions import Fraction

from attrs import evolve, frozen

from shiftspec.identify.planner import Planner, term_by_term
from shiftspec.language.arithmetic import SCALAR
from shiftspec.language.expr import (
    Const,
    Curve,
    Expr,
    Mean,
    Number,
    Op,
    base_variables,
    replace_terms,
    terms,
)
from shiftspec.language.spec import Assumption
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import Setting


def _stated_values(setting: Setting, quantity: Expr) -> dict[Expr, Expr]:
    known: dict[Expr, Expr] = {
        t: t.of for t in terms(quantity) if isinstance(t, Mean) and isinstance(t.of, Const)
    }
    for domain in setting.domains:
        for fact in domain.facts:
            stated = expanded(fact.quantity, setting.spec.models)
            if fact.low == fact.high and any(
                isinstance(term, Curve)
                or any(v.type.vector for v in base_variables([term]))
                or (
                    isinstance(term, Mean)
                    and len(base_variables([term.of])) > 1
                    and not term.of.type.finite
                    and all(not v.type.finite for v in base_variables([term.of]))
                )
                for term in terms(stated)
            ):
                known[stated] = Const(fact.low)
            if fact.low == fact.high and isinstance(stated, Op) and stated.name == "sqrt":
                known[stated.args[0]] = Const(fact.low**2)
        for law in domain.laws:
            from shiftspec.identify.exact import under_law

            for term in terms(quantity):
                if (
                    isinstance(term, Mean)
                    and term.role == domain.role
                    and base_variables([term]) == [law.variable]
                ) and (value := under_law(term, law)) is not None:
                    known[term] = Const(value)
    return known


def _replaced(quantity: Expr, known: Mapping[Expr, Expr]) -> Expr:
    if quantity not in known and isinstance(quantity, Op):
        return evolve(quantity, args=tuple(_replaced(arg, known) for arg in quantity.args))
    return known.get(quantity, quantity)


def _without_absent_classes(setting: Setting, quantity: Expr) -> Expr:
    """An average over classes leaves out those that cannot occur."""
    from shiftspec.identify.supports import never_met

    if not isinstance(quantity, Op):
        return quantity
    args = [arg for arg in quantity.args if quantity.name != "average" or not never_met(setting, arg)]
    return evolve(
        quantity, args=tuple(_without_absent_classes(setting, arg) for arg in args or quantity.args)
    )


def constant_value(quantity: Expr) -> Number | None:
    """Its value, if its terms cancel. Two rational functions that agree at random points are the same."""

    def at_random(expr: Expr, draws: random.Random, drawn: dict[Expr, Fraction]) -> Number:
        if isinstance(expr, Const):
            return expr.value
        if isinstance(expr, Op) and (expr.name not in ("abs", "min", "max") or not terms(expr)):
            value: Number = SCALAR[expr.name](*(at_random(arg, draws, drawn) for arg in expr.args))
            return value
        return drawn.setdefault(expr, Fraction(draws.randrange(1, 10**9), 10**9))

    try:
        first, second = (at_random(quantity, random.Random(seed), {}) for seed in (0, 1))
    except (ArithmeticError, ValueError):
        return None
    return first if first == second else None


@frozen
class Substituted:
    quantity: Expr
    uses: tuple[Assumption, ...] = ()
    conditions: tuple[str, ...] = ()


def substituted(planner: Planner, quantity: Expr) -> Substituted:
    setting = planner.setting
    quantity = _without_absent_classes(setting, quantity) if setting.states_numbers else quantity
    if any(domain.laws for domain in setting.domains):
        quantity = term_by_term(quantity)
    plain = _replaced(quantity, _stated_values(setting, quantity))
    # Moving a term to the source helps only if it can cancel there, or be looked up.
    source = setting.spec.source
    helps = source and (source.laws or source.facts or any(term.role == "source" for term in terms(plain)))
    same, uses, conditions = planner.carried_terms(plain) if helps else ({}, 0, ())
    carried = replace_terms(plain, same)
    carried = _replaced(carried, _stated_values(setting, carried))
    if same and (len(terms(carried)) < len(terms(plain))):
        return Substituted(carried, planner.graph.assumptions(uses), conditions)
    return Substituted(plain)
