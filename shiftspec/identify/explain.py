"""A route in words and formulas, in the user's own names."""

from collections.abc import Iterable, Iterator

from shiftspec.findings import Reasoning
from shiftspec.identify.planner import Route
from shiftspec.language.diagnostics import listing
from shiftspec.language.expr import Expr, Role, base_variables
from shiftspec.language.printing import show
from shiftspec.language.spec import Assumption, Factor, Independence, Invariance, MissingAtRandom, Tilt
from shiftspec.plan import Plan, Reweight, Setting, Step, Take, Unmix


def _names(exprs: Iterable[Expr]) -> str:
    return listing(map(show, exprs))


def _factor(factor: Factor, role: Role, setting: Setting) -> str:
    return (
        f"P_{setting.name_of(role)}({setting.spec.short(factor.of)}{' | ' * bool(factor.given)}"
        f"{setting.spec.short(factor.given)})"
    )


def _unmixing(step: Unmix, role: Role, setting: Setting) -> Iterator[str]:
    hidden = _factor(Factor(step.hidden, step.strata), role, setting)
    for equation in step.equations:
        lenders = [s.role for s in equation.channel.steps if isinstance(s, Take)]
        channel = _factor(
            Factor(equation.signal, (*step.hidden, *step.strata)),
            lenders[0] if len(lenders) == 1 else role,
            setting,
        )
        yield (
            f"{hidden} solves {_factor(Factor(equation.signal, step.strata), role, setting)} = sum over "
            f"{_names(step.hidden)} of {channel} {hidden}"
        )


def formulas(plan: Plan, setting: Setting) -> Iterator[str]:
    """The law is written with all that its last step joins, so that claims which share it read alike."""
    last = plan.steps[-1]
    if len(plan.steps) > 1:
        joined = dict.fromkeys([*last.factor.of, *plan.steps[-2].keep])
        factors = [
            _factor(step.factor, step.role if isinstance(step, Take) else plan.role, setting)
            for step in plan.steps
        ]
        summed = dict.fromkeys(
            e for step in plan.steps[:-1] for e in step.factor.variables if e not in joined
        )
        left = _factor(
            Factor(tuple(e for e in joined if e not in plan.given), plan.given), plan.role, setting
        )
        yield (
            f"{left} = {f'sum over {_names(summed)} of ' if summed else ''}"
            f"{' '.join(factors if len(factors) <= 8 else [*factors[:3], '...', *factors[-2:]])}"
        )
    elif isinstance(last, Take) and last.role != plan.role:
        yield f"{_factor(last.factor, plan.role, setting)} = {_factor(last.factor, last.role, setting)}"
    elif isinstance(last, Take):
        yield f"P_{setting.name_of(plan.role)} is read from {last.origin}"
    for step in plan.steps:
        if isinstance(step, Unmix):
            yield from _unmixing(step, plan.role, setting)
        elif isinstance(step, Reweight):
            yield (
                f"{_factor(step.factor, plan.role, setting)} is the source's, "
                f"tilted to the stated means of {_names(step.terms)}"
            )


def _sentence(step: Step, role: Role, setting: Setting) -> str:
    factor = _factor(step.factor, role, setting)
    if isinstance(step, Unmix):
        signals = _names(expr for equation in step.equations for expr in equation.signal)
        return (
            f"Unmix {factor}: only one mix of {_names(step.hidden)} gives the law of {signals} that is seen."
        )
    if isinstance(step, Reweight):
        return (
            f"Tilt the rows of {step.sample} until they have the target's means of {_names(step.terms)}. "
            f"That gives {factor}."
        )
    origin = step.origin if isinstance(step.origin, str) else "the steps above"
    origin = f"the rows of {origin} that record {_names(step.complete)}" if step.complete else origin
    why = f"`{step.assumption.name}`" if step.assumption else "the model being one fixed function"
    slack = f", {step.slack}" if step.slack else ""
    if step.role != role:
        return (
            f"Borrow {factor} from {origin}: "
            f"it equals {_factor(step.factor, step.role, setting)} by {why}{slack}."
        )
    return f"Take {factor} from {origin}{f', by {why}{slack}' if step.assumption else ''}."


def steps(plan: Plan, setting: Setting) -> Iterator[str]:
    for step in plan.steps:
        if isinstance(step, Unmix):
            for equation in step.equations:
                yield from steps(equation.channel, setting)
                yield from steps(equation.seen, setting)
        elif isinstance(step, Take) and isinstance(step.origin, Plan):
            yield from steps(step.origin, setting)
        yield _sentence(step, plan.role, setting)


def shift_name(assumption: Assumption, setting: Setting) -> str:
    """Read from where the outcome stands in the factor."""
    if not isinstance(assumption.body, Invariance):
        return ""
    factor, outcomes = assumption.body.factor, setting.outcomes
    if not outcomes.isdisjoint(base_variables(factor.given)):
        return "label shift" if set(base_variables(factor.given)) <= outcomes else "label shift within strata"
    if outcomes.isdisjoint(base_variables(factor.of)) or not factor.given:
        return ""
    outputs = {model.output for model in setting.spec.models.values()}
    return "stable calibration" if set(factor.given) <= outputs else "covariate shift"


def shift_of(uses: Iterable[Assumption], setting: Setting) -> str:
    return listing(dict.fromkeys(name for assumption in uses if (name := shift_name(assumption, setting))))


def reasoning(route: Route, setting: Setting) -> Reasoning:
    plans = route.distinct_plans
    sentences = list(dict.fromkeys(sentence for plan in plans for sentence in steps(plan, setting)))
    joining = [
        f"`{a.name}`" for a in route.uses if not any(f"`{a.name}`" in sentence for sentence in sentences)
    ]
    if any(len(plan.steps) > 1 for plan in plans) or joining:
        sentences.append(
            "Multiply these factors."
            + (
                f" That each may ignore what it does not mention follows from {listing(joining)}."
                if joining
                else ""
            )
        )
    wanted = show(route.quantity)
    sentences.append(f"Work out {wanted if len(wanted) < 200 else 'the claim'} from that law.")
    return Reasoning(
        route.uses,
        route.conditions,
        tuple(dict.fromkeys(f for plan in plans for f in formulas(plan, setting))),
        tuple(sentences),
        shift_of(route.uses, setting),
    )


def plain_meaning(assumption: Assumption, setting: Setting) -> str:
    """What someone who signs this is saying."""
    source, target = setting.name_of("source"), setting.target.name
    match body := assumption.body:
        case Invariance(factor=factor):
            alike = "about as" if body.slack else "just as"
            among = f"among cases with the same {setting.spec.short(factor.given)}, " if factor.given else ""
            where = "" if body.where is None else f", where {show(body.where)}"
            return (
                f"{among}each value of {setting.spec.short(factor.of)} is {alike} likely in {target} as in "
                f"{source}{where}"
            )
        case Independence():
            known = f"once {_names(body.given)} is known, " if body.given else ""
            return f"{known}{_names(body.left)} says nothing about {_names(body.right)}"
        case MissingAtRandom():
            return (
                f"whether {body.variable.name} was recorded depends on "
                f"{f'{_names(body.given)} alone' if body.given else 'nothing'}"
                f"{', up to the slack' * bool(body.slack)}"
            )
        case Tilt():
            return f"{target} is {source} reweighted smoothly by {_names(body.terms)}"
    stable = f", and how {_names(body.stable)} arises is the same in both domains" if body.stable else ""
    return f"there is no cause beyond the arrows drawn{stable}"
