"""The assumption graph of one source and one target, and the reasoner that says which factors carry over.

The domain is one more variable: `invariant P(A | B)` is the independence of A and the domain, given B.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations, islice

from attrs import evolve

from shiftspec.identify.derive import Derivation, Deriver, Known
from shiftspec.identify.independence import Independences, Separation
from shiftspec.identify.nodes import Nodes, bits, within
from shiftspec.identify.separation import SelectionDiagram
from shiftspec.language.expr import Expr, Number, Role, conjunction
from shiftspec.language.printing import show_all
from shiftspec.language.spec import Assumption, Diagram, Independence, Invariance, Slack
from shiftspec.plan import Setting, variables_of

FEW_ASSUMPTIONS = 10
ROLES: tuple[Role, ...] = ("source", "target")


class AssumptionGraph:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        mentioned = [expr for assumption in setting.assumptions for expr in variables_of(assumption)]
        self.nodes = Nodes([*setting.spec.variables.values(), *mentioned])
        self.small = (
            sum(len(a.body.parents) / 2 if isinstance(a.body, Diagram) else 1 for a in setting.assumptions)
            <= FEW_ASSUMPTIONS
        )
        self.stated = [(assumption, 1 << place) for place, assumption in enumerate(setting.assumptions)]
        self.diagrams = [
            (SelectionDiagram(a.body, self.nodes), a, bit)
            for a, bit in self.stated
            if isinstance(a.body, Diagram)
        ]
        self.independent = {role: self.independences(role) for role in ROLES}
        self.implications: dict[tuple[Expr, tuple[Expr, ...]], bool] = {}

    def assumptions(self, uses: int) -> tuple[Assumption, ...]:
        return tuple(self.setting.assumptions[bit.bit_length() - 1] for bit in bits(uses))

    def independences(self, role: Role) -> Independences:
        of, roles_of = self.nodes.of, self.setting.roles_of
        stated = [
            Separation(of(a.body.left), of(a.body.right), of(a.body.given), bit)
            for a, bit in self.stated
            if isinstance(a.body, Independence) and role in roles_of(a)
        ]
        diagrams = [
            (diagram, bit)
            for diagram, a, bit in self.diagrams
            if role in roles_of(a) or (isinstance(a.body, Diagram) and a.body.stable)
        ]
        return Independences(self.nodes, stated, diagrams)

    def independent_in_both(self, left: int, right: int, given: int) -> int | None:
        source, target = (self.independent[role](left, right, given) for role in ROLES)
        return None if source is None or target is None else source | target

    @cached_property
    def axioms(self) -> list[Known]:
        """The factors that carry over by one assumption. `whole` is not closed: nodes may yet be added."""
        of = self.nodes.of
        found = [Known(output | inputs, inputs) for output, inputs in self.nodes.inputs.items()]
        for assumption, bit in self.stated:
            match body := assumption.body:
                case Invariance(factor=factor):
                    found.append(
                        Known(of(factor.variables), of(factor.given), bit, where=body.where, slack=body.slack)
                    )
                case Diagram():
                    stable = set(body.stable)
                    found += [
                        Known(of([v, *parents]), of(parents), bit)
                        for v, parents in body.parents
                        if v in stable
                    ]
        return [*found, *self.unions(found), *(self.intersections(found) if self.small else ())]

    def unions(self, axioms: Sequence[Known]) -> Iterator[Known]:
        """One factor, invariant here and invariant there, is invariant in either place."""
        local: dict[tuple[int, int], list[Known]] = {}
        for axiom in axioms:
            if axiom.where is not None and axiom.slack is None:
                local.setdefault((axiom.whole, axiom.given), []).append(axiom)
        for pieces in local.values():
            if len(pieces) > 1:
                either = conjunction((piece.where for piece in pieces if piece.where is not None), "or")
                yield evolve(pieces[0], uses=sum(piece.uses for piece in pieces), where=either)

    def intersections(self, axioms: Sequence[Known]) -> Iterator[Known]:
        """Rules that need more than the assumptions say, and so come with a condition on the supports."""
        nodes = self.nodes
        exact = [axiom for axiom in axioms if axiom.uses and axiom.where is None and axiom.slack is None]
        for first, second in combinations(exact, 2):
            whole, shared = first.whole & second.whole, first.given & second.given
            free = (
                nodes.essential(whole & ~shared, known_only=False)
                == whole & ~shared
                == nodes.roots(whole & ~shared)
            )
            if (
                within(first.given | second.given, whole)
                and shared not in (first.given, second.given)
                and free
                and self.unrestricted(whole)
            ):
                condition = (
                    "connected support: "
                    f"both domains have every combination of {show_all(nodes.named(whole))}"
                )
                yield Known(whole, shared, first.uses | second.uses, (condition,))
        for axiom in exact if any(i.stated or i.diagrams for i in self.independent.values()) else ():
            given, uses = axiom.given, axiom.uses
            for bit in bits(axiom.given):
                if idle := self.independent_in_both(axiom.whole & ~axiom.given, bit, given & ~bit):
                    given, uses = given & ~bit, uses | idle
            if given != axiom.given and self.unrestricted(axiom.given):
                condition = (
                    f"overlap: the two domains share their values of {show_all(nodes.named(axiom.given))}"
                )
                yield Known(axiom.whole & ~axiom.given | given, given, uses, (condition,))

    def unrestricted(self, mask: int) -> bool:
        if not self.setting.states_numbers:
            return True
        from shiftspec.identify.supports import everything_can_occur

        return everything_can_occur(self.setting, self.nodes.named(mask))

    def applies(self, known: Known, context: tuple[Expr, ...]) -> bool:
        """Whether the claim's own conditions keep it where the assumption holds."""
        if known.where is None or known.where in context:
            return True
        if (known.where, context) not in self.implications:
            from shiftspec.identify.supports import implied

            self.implications[known.where, context] = implied(self.setting, context, known.where)
        return self.implications[known.where, context]

    def carried(
        self, of: int, given: int, context: tuple[Expr, ...] = (), with_slack: bool = False
    ) -> Iterator[Derivation]:
        """Proofs that P(of | given) is the same in both domains, or with `with_slack` nearly so."""
        usable = [
            evolve(axiom, whole=self.nodes.fixed(axiom.whole))
            for axiom in self.axioms
            if axiom.uses and (with_slack or not axiom.slack) and self.applies(axiom, context)
        ]
        if with_slack:  # a ratio on a joint law allows its square on a conditional
            usable += [
                evolve(a, given=a.given | given & a.whole, slack=Slack("ratio", a.slack.size**2))
                for a in usable
                if a.slack and a.slack.kind != "tv" and given & a.whole & ~a.given
            ]
        for diagram, _, bit in self.diagrams:
            if diagram.invariant(of, given):
                usable.append(Known(of | given, given, bit))
        only_a_diagram = len(self.diagrams) == len(self.stated) == 1 and self.diagrams[0][0].covers(
            of | given
        )
        usable = (
            [known for known in usable if known.whole == of | given and known.given == given]
            if only_a_diagram
            else usable
        )
        return Deriver(self.nodes, self.independent_in_both, False, self.small)(of, given, usable)

    def invariant(self, of: int, given: int, context: tuple[Expr, ...] = ()) -> Derivation | None:
        return next(self.carried(of, given, context), None)

    def invariant_within(
        self, of: int, given: int, slack: Slack | None, context: tuple[Expr, ...]
    ) -> Derivation | None:
        proofs = self.carried(of, given, context, with_slack=slack is not None)
        return next((proof for proof in islice(proofs, 50) if self.stays_within(proof, slack, of)), None)

    def stays_within(self, proof: Derivation, allowed: Slack | None, of: int) -> bool:
        slacks = [use.known.slack for use in proof.steps if use.known.slack]
        if not slacks or allowed is None:
            return not slacks
        if (size := slack_along(proof, allowed.kind)) is None:
            return False
        only = proof.steps[0].known
        same_odds = (
            len(proof.steps) == 1
            and slacks[0].kind == "odds"
            and within(only.whole, self.nodes.fixed(of | only.given))
        )
        return (size**2 if allowed.kind == "odds" and not same_odds else size) <= allowed.size


def slack_along(proof: Derivation, kind: str) -> Number | None:
    """Along a chain of factors, distances add and ratios multiply. None if it has no slack, or none of the
    kind.
    """
    slacks = [use.known.slack for use in proof.steps if use.known.slack]
    if kind == "tv" and slacks:
        return sum(s.distance for s in slacks)
    return math.prod(s.size for s in slacks) if slacks and all(s.kind != "tv" for s in slacks) else None
