"""What a spec asks of its rows."""

from shiftspec.language.expr import (
    Expr,
    Mean,
    Op,
    Variable,
    base_variables,
    operands,
    terms,
    tests_in,
    walk,
)
from shiftspec.language.spec import Factor, Invariance, MissingAtRandom, Spec
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import variables_of


def expressions_of(spec: Spec) -> list[Expr]:
    """Everything that is ever computed from a row."""
    found: list[Expr] = [
        e
        for assumption in spec.assumptions
        for e in variables_of(assumption)
        if not isinstance(e, Variable) or e.definition
    ]
    for claim in spec.claims:
        found += [
            *claim.where,
            *claim.by,
            *(
                claim.subject.variables
                if isinstance(claim.subject, Factor)
                else [expanded(claim.subject, spec.models)]
            ),
        ]
    found += [
        expanded(m.adaptation.quantity, spec.models)
        for m in spec.models.values()
        if m.adaptation and m.adaptation.quantity
    ]
    for domain in spec.domains:
        found += [
            *(expanded(fact.quantity, spec.models) for fact in domain.facts),
            *(line.condition for line in domain.supports),
        ]
        found += [] if domain.split is None else [domain.split]
    return [
        *found,
        *(v for v in spec.variables.values() if v.definition),
        *(m.decision() for m in spec.models.values() if m.threshold is not None),
    ]


def tests_of(spec: Spec) -> list[Op]:
    return tests_in(expressions_of(spec))


def unknown_when_blank(spec: Spec) -> set[Variable]:
    """Outcomes, and whatever a claim measures that no assumption conditions on.

    Elsewhere blank is one more value.
    """
    measured = [
        term.of
        for claim in spec.claims
        if not isinstance(claim.subject, Factor)
        for term in terms(claim.subject)
        if isinstance(term, Mean)
    ]
    parts = walk(
        measured, lambda part: () if isinstance(part, Op) and part.name == "missing" else operands(part)
    )
    covariates = base_variables(
        [
            *(e for a in spec.assumptions if isinstance(a.body, Invariance) for e in a.body.factor.given),
            *(v for model in spec.models.values() for v in (model.output, *(model.output.inputs or ()))),
        ]
    )
    explained = [a.body.variable for a in spec.assumptions if isinstance(a.body, MissingAtRandom)]
    return {
        *base_variables([*explained, *(model.outcome for model in spec.models.values())]),
        *(
            part
            for part in parts
            if isinstance(part, Variable) and not part.definition and part not in covariates
        ),
    }
