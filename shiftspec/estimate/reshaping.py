"""Rewriting a plan into the form that is best to estimate."""

from attrs import evolve

from shiftspec.language.expr import Expr, base_variables
from shiftspec.language.printing import show
from shiftspec.language.spec import Factor
from shiftspec.law.borrowing import Unsupported
from shiftspec.plan import Plan, Reweight, Step, Take, Unmix


def borrowing_sites(plan: Plan) -> tuple[Take, list[tuple[Take, tuple[Expr, ...]]]] | None:
    """The step whose rows the plan starts from, and each step that lends at their values of some
    variables.
    """
    first = plan.steps[0]
    sites: list[tuple[Step, tuple[Expr, ...]]] = [(step, step.factor.given) for step in plan.steps[1:]]
    if isinstance(first, Unmix):
        sites = [
            (equation.channel.steps[0], first.strata)
            for equation in first.equations
            if len(equation.channel.steps) == 1
        ]
        first = first.equations[0].seen.steps[0]
    if not isinstance(first, Take) or not isinstance(first.origin, str):
        return None
    return first, [(step, given) for step, given in sites if isinstance(step, Take)]


def last_factor(plan: Plan) -> Step:
    """The one factor whose slack an estimator can turn into bounds."""
    last = plan.steps[-1]
    return last.equations[0].channel.steps[-1] if isinstance(last, Unmix) else last


def without_slack(plan: Plan) -> Plan:
    last = plan.steps[-1]
    if isinstance(last, Unmix):
        first, *others = last.equations
        last = evolve(last, equations=(evolve(first, channel=without_slack(first.channel)), *others))
    elif isinstance(last, Take):
        last = evolve(last, slack=None)
    return evolve(plan, steps=(*plan.steps[:-1], last))


def unmixed_last(plan: Plan) -> Plan:
    """A lender that shows only a signal of the hidden values lends the signal, which is unmixed afterwards.

    Unmixed first, its rows would have negative weights, and no model can be fitted to those.
    """
    last = plan.steps[-1]
    if not isinstance(last, Take) or not isinstance(last.origin, Plan) or last.slack or len(plan.steps) < 2:
        return plan
    inner, *others = last.origin.steps
    if others or not isinstance(inner, Unmix) or not inner.has_one_channel:
        return plan
    equation, hidden = inner.equations[0], set(inner.hidden)
    seen, *others = equation.seen.steps
    kept = tuple(expr for expr in plan.keep if expr not in hidden)
    if (
        others
        or not isinstance(seen, Take)
        or not hidden <= set(last.factor.of)
        or hidden & set(base_variables(kept))
    ):
        return plan
    of, keep = (*equation.signal, *(e for e in last.factor.of if e not in hidden)), (*equation.signal, *kept)
    lent = evolve(
        last,
        factor=Factor(of, last.factor.given),
        origin=seen.origin,
        complete=seen.complete,
        keep=keep,
        shown=seen.shown,
    )
    borrowing = evolve(equation, seen=evolve(plan, steps=(*plan.steps[:-1], lent), keep=keep))
    return evolve(plan, steps=(Unmix(inner.hidden, kept, (borrowing,), Factor(plan.keep), plan.keep),))


def simplified(plan: Plan) -> tuple[Plan, bool]:
    """Reweighting a sample, then borrowing the rest from that same sample, is reweighting its whole rows.

    Also whether that loses nothing: slack then frees the borrowed part too.
    """
    if len(plan.steps) < 2 or not isinstance(second := plan.steps[-1], Take):
        return plan, True
    *before, first, _ = plan.steps
    if second.slack or second.where or second.complete:
        return plan, True
    if (
        isinstance(first, Reweight)
        and not before
        and first.sample == second.origin
        and set(base_variables(first.terms)) <= second.shown >= set(plan.keep)
    ):
        return evolve(plan, steps=(first,)), True
    if isinstance(first, Take) and first.origin == second.origin and first.slack:
        shown, given = set(first.factor.variables), first.factor.given
        if shown | set(plan.keep) <= second.shown and (not before or shown == set(second.factor.given)):
            if all(expr.type.finite for expr in shown):
                raise Unsupported("slack in an early factor is for the linear program")
            both = Factor(tuple(e for e in plan.keep if e not in given or not before), given)
            last = evolve(first, factor=both, slack=first.slack.merged, keep=plan.keep)
            return evolve(plan, steps=(*before, last)), False
    return plan, True


def widened(plan: Plan, tests: tuple[Expr, ...]) -> Plan:
    """Keep a score itself, not only its threshold, wherever that is as valid: then claims share one
    fit.
    """
    only, sites = plan.steps[0], borrowing_sites(plan)
    holder = only.equations[0].channel.steps[-1] if isinstance(only, Unmix) else only
    if sites is None or not isinstance(holder, Take) or len(plan.steps) > 2 or holder.slack:
        return evolve(plan, tests=tests)
    shown = (
        holder.shown & plan.borrowed.shown
        if plan.borrowed
        else holder.shown
        if len(plan.steps) == 1
        else frozenset()
    )
    keep = dict.fromkeys(
        part
        for e in plan.keep
        for part in (
            base_variables([e])
            if len(base_variables([e])) == 1 and set(base_variables([e])) <= shown
            else [e]
        )
    )
    kept = tuple(sorted(keep, key=show))
    if (
        isinstance(only, Take)
        and len(plan.steps) == 1
        and only.role == plan.role
        and set(plan.given) <= shown
        and not only.assumption
    ):
        return Plan(plan.role, (evolve(only, factor=Factor(kept), keep=kept),), (), kept, tests)
    return evolve(plan, keep=kept, tests=tests)


def has_sharp_bounds(plan: Plan) -> bool:
    """Slack is bounded exactly, except in a channel, beside a lender's blanks, or on a real variable."""
    last = plan.steps[-1]
    is_finite = all(expr.type.finite for expr in last.factor.of)
    beside_blanks = isinstance(last, Take) and last.role != plan.role and bool(last.complete)
    in_channel = any(isinstance(s, Unmix) and s.equations[0].channel.has_slack for s in plan.steps)
    return not plan.has_slack or (
        (is_finite or not last.factor.given) and not in_channel and not beside_blanks
    )
