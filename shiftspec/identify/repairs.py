"""The smallest additions that would identify a claim: what to label, record, look up or assume."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import islice

from attrs import evolve

from shiftspec.findings import Repair, WorldTable
from shiftspec.identify.explain import plain_meaning
from shiftspec.identify.questions import plain_level
from shiftspec.language.expr import Expr, Mean, Role, Variable, base_variables, equals, terms
from shiftspec.language.printing import number, show, show_all
from shiftspec.language.spec import Assumption, Domain, Fact, Factor, Invariance, MissingAtRandom
from shiftspec.plan import Observation, Setting, variables_of

Candidate = tuple[Repair, Setting]
MOST_TRIED = 8  # of each kind
MOST_SHOWN = 2


def _recordable(exprs: Sequence[Expr]) -> list[Variable]:
    return [v for v in base_variables(exprs) if v.type.kind != "opaque"]


def _needed(quantity: Expr, role: Role) -> list[Variable]:
    return _recordable([term for term in terms(quantity) if term.role == role])


def _block(setting: Setting, seen: Observation) -> str:
    domain = next(d for d in setting.domains if d.role == seen.role)
    return f"{seen.role} {seen.name}" if seen.name == domain.name else f"sample {seen.name}"


def _labelling(setting: Setting, quantity: Expr) -> Iterator[Candidate]:
    taken = {name for d in setting.spec.domains for name in (d.name, *(design.name for design in d.samples))}
    name = next(
        name for name in ("audit", *(f"audit{k}" for k in range(2, len(taken) + 3))) if name not in taken
    )
    for domain in reversed(setting.domains):
        if variables := _needed(quantity, domain.role):
            repair = Repair(
                "label",
                f"sample {name} {{ observes {show_all(variables)} }}",
                f"{domain.role} {domain.name}",
                f"{'measure' if setting.outcomes.isdisjoint(variables) else 'label'} a random sample; "
                "this needs no assumption",
            )
            yield (
                repair,
                evolve(
                    setting,
                    observations=(*setting.observations, Observation(name, domain.role, tuple(variables))),
                ),
            )


def _recording(setting: Setting, quantity: Expr) -> Iterator[Candidate]:
    wishes = [
        _recordable([quantity]),
        *(_recordable(variables_of(a)) for a in setting.assumptions[: MOST_TRIED * 2]),
    ]
    wishes += [[*wishes[0], *wish] for wish in wishes[1:]]
    changes: dict[tuple[tuple[Observation, tuple[Variable, ...]], ...], None] = {}
    for seen in setting.observations:
        for wish in wishes:
            lacking = tuple(
                dict.fromkeys(
                    v
                    for v in wish
                    if v not in seen.variables and (seen.role == "source" or v not in setting.outcomes)
                )
            )
            changes |= dict.fromkeys(
                ((seen, extra),) for extra in [*((v,) for v in lacking[:3]), lacking] if extra
            )
    for ((seen, extra),) in sorted(changes, key=lambda change: len(change[0][1])):
        wider = evolve(seen, variables=(*seen.variables, *extra))
        repair = Repair(
            "record",
            f"observes {show_all(wider.variables)}",
            _block(setting, seen),
            f"also record {show_all(extra)}",
        )
        yield (
            repair,
            evolve(setting, observations=tuple(wider if o is seen else o for o in setting.observations)),
        )


def _looking_up(setting: Setting, quantity: Expr, worlds: Sequence[WorldTable]) -> Iterator[Candidate]:
    """The figures offered are those of a world that fits, so that the line can be tried as it stands."""
    hidden = [
        *setting.outcomes,
        *(e for a in setting.assumptions if isinstance(a.body, Invariance) for e in a.body.factor.given),
        *_recordable([quantity]),
    ]
    for variable in sorted(
        dict.fromkeys(e for e in hidden if e.type.finite and not e.type.open and 1 < len(e.type.levels) <= 6),
        key=lambda e: e not in setting.outcomes,
    ):
        name, levels = show(variable), variable.type.levels
        if not worlds or name not in worlds[0].target[0].at:
            continue
        chances = [
            sum(cell.p for world in worlds for cell in world.target if cell.at[name] == plain_level(level))
            / len(worlds)
            for level in levels
        ]
        facts = [
            Fact(Mean(equals(variable, k), (), "target"), p, p)
            for k, p in enumerate(Fraction(f"{c:.3g}") for c in chances)
            if k
        ]
        line = "; ".join(f"{show(fact.quantity)} = {number(fact.low)}" for fact in facts)
        repair = Repair(
            "look up", line, f"target {setting.target.name}", "put the true figure in place of this example"
        )
        target: Domain = evolve(setting.target, facts=(*setting.target.facts, *facts))
        yield repair, evolve(setting, target=target)


def _assuming(setting: Setting, quantity: Expr) -> Iterator[Candidate]:
    bodies: list[Invariance | MissingAtRandom] = []
    for seen in setting.observations:
        others = tuple(v for v in seen.variables if v not in seen.blank)
        bodies += [MissingAtRandom(variable, others, None) for variable in seen.blank]
    if setting.spec.source:
        needed = _needed(quantity, "target")
        by_role = [
            {e for o in setting.observations if o.role == role for e in o.variables if e not in o.blank}
            for role in ("source", "target")
        ]
        shared = tuple(
            v for v in setting.spec.variables.values() if v in by_role[0] & by_role[1] and not v.inputs
        )
        outcomes = tuple(v for v in needed if v in setting.outcomes) or tuple(
            v for v in needed if v not in by_role[1]
        )
        outputs = tuple(v for v in needed if v not in outcomes)
        inputs = tuple(dict.fromkeys(v for output in outputs for v in output.inputs or [output]))
        factors = [
            Factor(outcomes, given)
            for given in (tuple(dict.fromkeys((*shared, *inputs))), inputs, (*shared, *outputs), outputs)
        ]
        factors += [
            Factor(inputs, outcomes),
            Factor(outputs, outcomes),
            Factor(outcomes),
            Factor(tuple(needed)),
        ]
        factors += [
            Factor(a.body.factor.given) for a in setting.assumptions[:4] if isinstance(a.body, Invariance)
        ]
        cleaned = (
            Factor(f.of, tuple(dict.fromkeys(v for v in f.given if v not in f.of))) for f in factors if f.of
        )
        bodies += [Invariance(factor) for factor in dict.fromkeys(cleaned)]
    about = f" for {setting.target.name}" if len(setting.spec.targets) > 1 else ""
    for body in bodies:
        if not any(_same(body, assumption) for assumption in setting.assumptions):
            written = str(body)
            if isinstance(body, Invariance):
                sides = filter(None, (body.factor.of, body.factor.given))
                written = f"invariant P({' | '.join(map(setting.spec.short, sides))})"
            assumption = Assumption(f"{written}{about}", body)
            yield (
                Repair(
                    "assume", f"assume {assumption.name}", "", f"only if {plain_meaning(assumption, setting)}"
                ),
                evolve(setting, assumptions=(*setting.assumptions, assumption)),
            )


def _same(body: Invariance | MissingAtRandom, assumption: Assumption) -> bool:
    """Dropping the slack or the `where` that the user chose would be no repair."""
    other = assumption.body
    if isinstance(body, Invariance) and isinstance(other, Invariance):
        return (set(body.factor.of), set(body.factor.given)) == (
            set(other.factor.of),
            set(other.factor.given),
        )
    return (
        isinstance(body, MissingAtRandom)
        and isinstance(other, MissingAtRandom)
        and body.variable == other.variable
    )


def repairs_for(
    setting: Setting,
    quantity: Expr,
    worlds: Sequence[WorldTable],
    identifies: Callable[[Setting], bool],
    labels_only: bool = False,
) -> tuple[Repair, ...]:
    """Each is confirmed by `identifies`. A large spec gets fewer tries, each being slower."""
    tries = MOST_TRIED if len(setting.assumptions) <= 20 else 1
    kinds = [
        _labelling(setting, quantity),
        _recording(setting, quantity),
        _looking_up(setting, quantity, worlds),
        _assuming(setting, quantity),
    ]
    found: list[Repair] = []
    for candidates in kinds[:1] if labels_only else kinds:
        confirmed = (repair for repair, changed in islice(candidates, tries) if identifies(changed))
        first = next(confirmed, None)
        found += (
            [] if first is None else [first, *islice(confirmed, (MOST_SHOWN - 1) * (first.kind == "assume"))]
        )
    return tuple(found)
