"""Proofs of `claim invariant P(A | B)`, and of a rate within a slack."""

from attrs import evolve

from shiftspec.findings import Identified, Reasoning
from shiftspec.identify.derive import conditions_of
from shiftspec.identify.explain import shift_of
from shiftspec.identify.nodes import pinned_by
from shiftspec.identify.planner import Planner
from shiftspec.identify.questions import Question
from shiftspec.language.expr import Mean, restricted
from shiftspec.language.spec import Factor
from shiftspec.metrics.definitions import expanded


def conditioned(planner: Planner, question: Question, factor: Factor) -> tuple[int, int]:
    nodes = planner.nodes
    return nodes.of(factor.of), nodes.of([*factor.given, *map(pinned_by, question.conditions)])


def proof_of(planner: Planner, question: Question, factor: Factor) -> Identified | None:
    graph = planner.graph
    proof = graph.invariant_within(
        *conditioned(planner, question, factor), question.claim.slack, question.conditions
    )
    if proof is None:
        return None
    uses = graph.assumptions(proof.uses)
    pieces = [
        Factor(graph.nodes.named(use.new), graph.nodes.named(use.given)).written() for use in proof.steps
    ]
    steps = [
        f"{piece} carries over by "
        f"{', '.join(f'`{a.name}`' for a in graph.assumptions(use.known.uses | use.by_independence))}."
        for piece, use in zip(pieces, proof.steps, strict=True)
    ]
    formula = (
        f"{factor.written()} follows from {' '.join(pieces[:8])}"
        if pieces
        else f"{factor.written()} is fixed by definition"
    )
    return Identified(
        Reasoning(
            uses, conditions_of(proof), (formula,), (*steps, f"{formula}."), shift_of(uses, planner.setting)
        )
    )


def proof_for_a_rate(planner: Planner, question: Question) -> Identified | None:
    """A rate stays within whatever slack the law behind it does."""
    claim = question.claim
    if not claim.carries_over or claim.slack is None or isinstance(claim.subject, Factor):
        return None
    rate = expanded(restricted(claim.subject, question.conditions), planner.setting.spec.models)
    if not isinstance(rate, Mean) or not rate.of.type.binary:
        return None
    return proof_of(planner, evolve(question, conditions=rate.given), Factor((rate.of,)))
