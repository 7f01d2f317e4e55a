"""The factors of one domain's law that can be had: observed, stated, borrowed, or unmixed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice

from attrs import evolve

from shiftspec.identify.derive import NOTHING, Derivation, Deriver, Known, conditions_of, weaknesses_of
from shiftspec.identify.graph import AssumptionGraph
from shiftspec.identify.nodes import bits, pinned_by, within
from shiftspec.identify.unmixing import Unmixings
from shiftspec.language.expr import Expr, Role, base_variables
from shiftspec.language.printing import show, show_all
from shiftspec.language.spec import Factor, MissingAtRandom, Tilt
from shiftspec.plan import Observation, Plan, Reweight, Take

RANGES = "facts given only as ranges or margins"


class Knowledge:
    """For one role, in the `context` of a claim's conditions.

    `loose` admits factors that are only bounded.
    """

    def __init__(
        self,
        graph: AssumptionGraph,
        stated: Sequence[Observation],
        role: Role,
        context: tuple[Expr, ...],
        loose: bool,
        borrows: bool = True,
    ) -> None:
        self.graph, self.nodes, self.setting = graph, graph.nodes, graph.setting
        self.stated, self.role, self.context, self.loose, self.borrows = stated, role, context, loose, borrows
        self.derive = Deriver(self.nodes, graph.independent[role], True, graph.small)

    @cached_property
    def lender(self) -> "Knowledge":
        return Knowledge(
            self.graph, self.stated, "target" if self.role == "source" else "source", (), self.loose, False
        )

    @cached_property
    def own(self) -> list[Known]:
        found = [
            known
            for seen in (*self.setting.observations, *self.stated)
            if seen.role == self.role
            for known in self.observed(seen)
        ]
        return [known for known in found if self.loose or not known.weakness]

    def observed(self, seen: Observation) -> Iterator[Known]:
        nodes = self.nodes
        take, given = Take(NOTHING, self.role, seen.name), nodes.of(seen.selected_on)
        whole = nodes.computable(nodes.of(seen.variables) | given)
        # Exact facts are better than a sample, and a sample better than the part of one.
        cost = 0.9 if seen in self.stated else 1.0
        if not seen.blank:
            yield Known(whole, given, step=take, weakness=RANGES * seen.is_range, cost=cost)
            return
        recorded = nodes.computable(
            nodes.of(e for e in seen.variables if set(seen.blank).isdisjoint(base_variables([e])))
        )
        yield Known(recorded | given, given, step=take)
        yield Known(
            whole, given, step=take, weakness=f"{show_all(seen.blank)} is blank in some rows of {seen.name}"
        )
        excuses = [
            (a, a.body, bit)
            for a, bit in self.graph.stated
            if isinstance(a.body, MissingAtRandom)
            and self.role in self.setting.roles_of(a)
            and a.body.variable in seen.blank
            and within(nodes.of(a.body.given), recorded)
        ]
        for assumption, body, bit in excuses:
            complete = nodes.computable(recorded | nodes.node(body.variable))
            condition = (
                f"overlap: {seen.name} records {body.variable.name} for some rows at every value of "
                f"{show_all(body.given)}"
            )
            yield Known(
                complete,
                given | (recorded if body.slack else nodes.of(body.given)),
                bit,
                (condition,) * bool(body.given),
                evolve(take, assumption=assumption, complete=(body.variable,), slack=body.slack),
                slack=body.slack,
                weakness=f"the slack in `{assumption.name}`" if body.slack else "",
            )

    def borrow(self, axiom: Known, donor: Known, whole: int, given: int) -> Iterator[Known]:
        nodes, setting = self.nodes, self.setting
        if within(whole, nodes.computable(given)) or not isinstance(donor.step, Take):
            return
        assumption = next(iter(self.graph.assumptions(axiom.uses)), None)
        label = f"`{assumption.name}`" if assumption else "the model's inputs"
        names = nodes.named(nodes.essential(given, known_only=False))
        # If the blank rows' law is within a slack of the others', so is that of all rows together.
        slack = axiom.slack or donor.slack
        if slack and not within(axiom.whole, nodes.fixed(whole)):
            slack = slack.merged
        where = None if self.graph.applies(axiom, self.context) else axiom.where
        own = (
            f"the slack in {label}"
            if axiom.slack
            else f"{label} holds only where {show(where)}"
            if where
            else ""
        )
        weakness = " and ".join(filter(None, [own, donor.weakness]))
        lender, borrower = setting.name_of(self.lender.role), setting.name_of(self.role)
        if not weakness and not self.overlap_possible(names):
            weakness = f"support gap: {borrower} can have values of {show_all(names)} that {lender} cannot"
        if donor.weakness and (
            given != nodes.computable(given) & given
            or within(nodes.of([*setting.outcomes, *setting.blank]) & donor.whole, given)
            or (donor.slack and (axiom.slack or not within(donor.given, nodes.fixed(axiom.given))))
        ):
            return  # blanks can be bounded only in what is borrowed, not in what it is conditioned on
        if self.loose or not weakness:
            overlap = (
                f"overlap: every value of {setting.spec.short(names)} in {borrower} also occurs in {lender}"
            )
            yield Known(
                whole,
                given,
                axiom.uses | donor.uses,
                (*donor.conditions, *axiom.conditions, *[overlap] * bool(names)),
                evolve(donor.step, assumption=assumption, slack=slack, where=where),
                slack=slack,
                weakness=weakness,
                cost=donor.cost + 0.1,
            )

    def overlap_possible(self, given: Sequence[Expr]) -> bool:
        if not self.setting.states_numbers:
            return True
        from shiftspec.identify.supports import overlap_possible

        return overlap_possible(self.setting, given, self.context, self.role)

    def borrowings(self, axiom: Known) -> Iterator[Known]:
        nodes, covered = self.nodes, self.nodes.fixed(axiom.whole)
        lent = 0
        for donor in self.lender.own:
            if (
                within(axiom.given, nodes.fixed(axiom.given & donor.whole))
                and within(donor.given, covered)
                and (not axiom.slack or within(donor.given, nodes.fixed(axiom.given)))
            ):
                lent |= (
                    covered & donor.whole
                    if within(donor.given, nodes.fixed(axiom.given)) and not donor.weakness
                    else 0
                )
                yield from self.borrow(
                    axiom, donor, covered & donor.whole, axiom.given & donor.whole | donor.given
                )
        wanted = nodes.essential(covered & self.lender.reach) & ~axiom.given
        if not within(wanted, lent) and self.lender.can_combine:
            for of in dict.fromkeys([wanted, *(bits(wanted & ~lent) if self.graph.small else ())]):
                if proof := self.lender.best(of, axiom.given):
                    yield from self.borrow(
                        axiom,
                        self.lender.as_known(proof, of, axiom.given),
                        nodes.computable(of | axiom.given),
                        axiom.given,
                    )

    @cached_property
    def can_combine(self) -> bool:
        independence = self.graph.independent[self.role]
        return bool(self.own) and bool(len(self.own) > 1 or independence.stated or independence.diagrams)

    @cached_property
    def reach(self) -> int:
        mask = 0
        for known in self.own:
            mask |= known.whole
        return mask

    def through_hidden(self) -> Iterator[Known]:
        """Invariances among what the lender records that follow from ones about what it does not."""
        nodes, graph, seen = self.nodes, self.graph, self.lender.reach
        axioms = [(nodes.fixed(a.whole) & ~a.given, a.given) for a in graph.axioms if a.uses]
        touched = 0
        for outcomes, given in axioms:
            touched |= nodes.essential(outcomes & seen) if not within(given, nodes.fixed(seen)) else 0
        candidates: dict[int, int] = dict.fromkeys([0, seen & self.reach], touched) if touched else {}
        for node in bits(touched):
            reached = frontier = node
            while frontier:
                above = 0
                for outcomes, given in axioms:
                    above |= given if outcomes & frontier else 0
                frontier, reached = above & ~reached & ~seen, reached | above
            ancestors = [
                diagram.above(node)
                for diagram, _, _ in graph.diagrams
                if graph.small and touched.bit_count() <= 12
            ]
            for given in (reached, *ancestors):
                given &= seen & ~node
                candidates[given] = candidates.get(given, 0) | (
                    touched if touched.bit_count() <= 12 else node
                )
        for given, options in candidates.items():
            together, proof = 0, None
            for node in bits(options & ~nodes.computable(given)):
                if alone := graph.invariant(node, given, self.context):
                    yield _as_axiom(alone, node, given)
                    if jointly := graph.invariant(together | node, given, self.context):
                        together, proof = together | node, jointly
            if proof and together.bit_count() > 1:
                yield _as_axiom(proof, together, given)

    def tilted(self) -> Iterator[Known]:
        for assumption, bit in self.graph.stated if self.role == "target" else ():
            if isinstance(assumption.body, Tilt):
                from shiftspec.identify.stated import stated_means

                terms = assumption.body.terms
                whole = self.nodes.computable(self.nodes.of(base_variables(terms)))
                donors = [
                    d.step
                    for d in self.lender.own
                    if within(whole, d.whole) and not d.given and not d.weakness and not d.uses
                ]
                if donors and isinstance(donors[0], Take) and stated_means(self.setting, terms) is not None:
                    condition = f"the stated means of {show_all(terms)} lie within the source's range"
                    yield Known(
                        whole, 0, bit, (condition,), Reweight(terms, str(donors[0].origin), NOTHING), cost=2
                    )

    @cached_property
    def direct(self) -> list[Known]:
        if not self.borrows or not self.lender.own:
            return self.own
        axioms = [*self.graph.axioms, *self.through_hidden()]
        return [*self.own, *(known for axiom in axioms for known in self.borrowings(axiom)), *self.tilted()]

    @cached_property
    def everything(self) -> list[Known]:
        knowns, unmixings = list(self.direct), Unmixings(self)
        for _ in range(3):  # what one unmixing reveals can be the signal for the next
            found = list(unmixings([k for k in knowns if not k.weakness or (k.slack and k.given)]))
            if not found:
                break
            knowns += found
        return knowns

    def as_known(self, proof: Derivation, of: int, given: int) -> Known:
        weakness = next(iter(weaknesses_of(proof)), "")
        return Known(
            of | given,
            given,
            proof.uses,
            conditions_of(proof),
            Take(NOTHING, self.role, self.plan(proof, of | given)),
            weakness=weakness,
            cost=proof.cost[2] + 0.5,
        )

    def shortcuts(self, goal: int, given: int) -> Iterator[Known]:
        """The wanted factor borrowed in one piece, where several assumptions together carry it over."""
        independence = self.graph.independent[self.role]
        if (
            self.borrows
            and self.lender.own
            and (len(self.graph.axioms) > 1 or independence.stated or independence.diagrams)
        ):
            for shared in dict.fromkeys(
                [given, *(known.whole & self.lender.reach | given for known in self.own[:4])]
            ):
                of = goal & ~self.nodes.computable(shared)
                if of and (proof := self.graph.invariant(of, shared, self.context)):
                    yield from self.borrowings(_as_axiom(proof, of, shared))

    def derivations(self, goal: int, given: int) -> list[Derivation]:
        """A factor also follows, by Bayes' rule, from one with fewer conditions."""
        extra = list(self.shortcuts(goal, given))
        fewer = [given & ~bit for bit in bits(given)] if given.bit_count() <= 4 else []
        options = dict.fromkeys([0, *(known.given & given for known in self.direct), *fewer, given])
        if self.context:  # an assumption that holds only in the context cannot speak for the rows outside it
            options = dict.fromkeys(
                option | given & self.nodes.of(map(pinned_by, self.context)) for option in options
            )
        for stage in ("everything",) if self.graph.small else ("direct", "everything"):
            knowns, found = [*getattr(self, stage), *extra], list[Derivation]()
            for option in options:
                proofs = self.derive(goal | given & ~option, option, knowns)
                found += islice(proofs, (30 if self.loose else 20) if self.graph.small else 1)
            if found:
                return sorted(found, key=lambda proof: proof.cost)
        return []

    def best(self, goal: int, given: int) -> Derivation | None:
        return next((proof for proof in self.derivations(goal, given) if not proof.cost[0]), None)

    def plan(self, proof: Derivation, goal: int) -> Plan:
        nodes, uses = self.nodes, list(proof.steps)
        if len(uses) == 2 and not (uses[0].by_independence or uses[1].by_independence or uses[0].known.slack):
            # Condition on all that both samples show: it is as valid, more precise, and one fit serves every
            # claim.
            first, second = uses
            shared = first.known.whole & second.known.whole
            shared &= nodes.fixed(second.given) if second.known.slack else -1
            if (
                within(second.given, shared)
                and second.new & ~shared
                and within(first.live & ~shared, nodes.fixed(shared))
            ):
                uses = [
                    evolve(first, new=first.new | shared & ~first.given, live=first.live | shared),
                    evolve(second, new=second.new & ~shared, given=shared),
                ]
        outputs = nodes.of(model.output for model in self.setting.spec.models.values())
        steps = []
        for use in uses:
            assert use.known.step is not None
            given = nodes.essential(use.given, known_only=False)
            step = evolve(
                use.known.step,
                factor=Factor(nodes.named(use.new), nodes.named(given)),
                keep=nodes.named(use.live | proof.given),
            )
            hints = tuple(nodes.listed(use.given & outputs & ~given))
            steps.append(
                evolve(step, hints=hints, shown=frozenset(nodes.listed(use.known.whole)))
                if isinstance(step, Take)
                else step
            )
        return Plan(self.role, tuple(steps), nodes.named(proof.given), nodes.named(goal | proof.given))


def _as_axiom(proof: Derivation, of: int, given: int) -> Known:
    return Known(of | given, given, proof.uses, conditions_of(proof))
