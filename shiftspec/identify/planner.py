"""Routes from what is known to the terms of a quantity."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product

from attrs import evolve, frozen

from shiftspec.identify.derive import Derivation, conditions_of, weaknesses_of
from shiftspec.identify.graph import ROLES, AssumptionGraph
from shiftspec.identify.knowledge import Knowledge
from shiftspec.identify.nodes import within
from shiftspec.language.expr import (
    Const,
    Expr,
    Mean,
    Op,
    Role,
    Term,
    base_variables,
    op,
    replace_terms,
    terms,
)
from shiftspec.language.spec import Assumption
from shiftspec.plan import Observation, Plan, Setting


@frozen(eq=False)
class Route:
    quantity: Expr  # equal to the one asked about in every world
    plans: Mapping[Term, Plan]
    uses: tuple[Assumption, ...]
    conditions: tuple[str, ...]
    weaknesses: tuple[str, ...]  # why it gives only bounds, if so

    @property
    def distinct_plans(self) -> list[Plan]:
        return list(dict.fromkeys(self.plans.values()))


def term_by_term(quantity: Expr) -> Expr:
    """The mean of a sum needs only the margins."""

    def split(mean: Mean) -> Expr:
        value = mean.of
        if isinstance(value, Op) and value.name in ("+", "-", "neg"):
            return op(value.name, *(split(evolve(mean, of=arg)) for arg in value.args))
        if isinstance(value, Op) and value.name in "*/" and isinstance(value.args[1], Const):
            return op(value.name, split(evolve(mean, of=value.args[0])), value.args[1])
        if isinstance(value, Op) and value.name == "*" and isinstance(value.args[0], Const):
            return op("*", value.args[0], split(evolve(mean, of=value.args[1])))
        return value if isinstance(value, Const) and not mean.given else mean

    return replace_terms(quantity, {term: split(term) for term in terms(quantity) if isinstance(term, Mean)})


class Planner:
    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.start_afresh()

    def start_afresh(self) -> None:
        self.graph = AssumptionGraph(self.setting)
        self.nodes = self.graph.nodes
        self.most_nodes = 2 * len(self.nodes.exprs) + 50
        self.knowledge: dict[object, Knowledge] = {}
        self.found: dict[object, list[tuple[Derivation, Plan]]] = {}

    @cached_property
    def stated(self) -> list[Observation]:
        if not self.setting.states_numbers:
            return []
        from shiftspec.identify.stated import stated_factors

        return [table.observation for table in stated_factors(self.setting)]

    @cached_property
    def context_matters(self) -> set[Expr]:
        """The variables whose values decide whether an assumption applies, or whether overlap can hold."""
        wheres = [axiom.where for axiom in self.graph.axioms if axiom.where is not None]
        lines = [line.condition for d in self.setting.domains for line in d.supports]
        facts = [term for d in self.setting.domains for fact in d.facts for term in terms(fact.quantity)]
        return {
            *base_variables([*wheres, *lines, *facts]),
            *(law.variable for d in self.setting.domains for law in d.laws),
        }

    def knowing(self, role: Role, context: tuple[Expr, ...], loose: bool) -> Knowledge:
        key = role, context, loose, len(self.nodes.exprs)
        if key not in self.knowledge:
            self.knowledge[key] = Knowledge(self.graph, self.stated, role, context, loose)
        return self.knowledge[key]

    def joint_need(self, wanted: Sequence[Term]) -> tuple[int, int]:
        everything, given = 0, -1
        for of, conditions in map(self.nodes.need, wanted):
            everything, given = everything | of | conditions, given & conditions
        return self.nodes.whole_variables(everything & ~given), given

    def ways(
        self, role: Role, goal: int, given: int, conditions: Sequence[Expr], loose: bool
    ) -> list[tuple[Derivation, Plan]]:
        relevant = tuple(c for c in conditions if not self.context_matters.isdisjoint(base_variables([c])))
        key = role, goal, given, relevant, loose
        if key not in self.found:
            self.found[key] = []
            for context in dict.fromkeys([(), relevant]):
                knowledge = self.knowing(role, context, loose)
                # A plan must at least reach rows, even for a constant.
                proofs = (
                    knowledge.derivations(goal, given)
                    if goal & ~self.nodes.computable(given)
                    else knowledge.derivations(given, 0)
                )
                self.found[key] += [(proof, knowledge.plan(proof, goal | given)) for proof in proofs]
            self.found[key].sort(key=lambda way: way[0].cost)
        return self.found[key]

    def ways_for(self, wanted: Sequence[Term], loose: bool, whole: bool) -> list[tuple[Derivation, Plan]]:
        shared = [
            condition for condition in wanted[0].given if all(condition in term.given for term in wanted)
        ]
        goal, given = self.joint_need(wanted)
        ways = self.ways(wanted[0].role, *((goal | given, 0) if whole else (goal, given)), shared, loose)
        distinct = {(proof.uses, weaknesses_of(proof)): (proof, plan) for proof, plan in reversed(ways)}
        return sorted(distinct.values(), key=lambda way: way[0].cost)

    def candidates(self, quantity: Expr, loose: bool, whole: bool) -> Iterator[Route]:
        """One law for each domain if that can be had, and otherwise one for each term."""
        wanted = terms(quantity)
        by_role = [[term for term in wanted if term.role == role] for role in ROLES]
        by_need: dict[object, list[Term]] = {}
        for term in wanted:
            by_need.setdefault((term.role, self.nodes.need(term)), []).append(term)
        for groups in ([group for group in by_role if group], list(by_need.values())):
            options = [self.ways_for(group, loose, whole)[: 4 if len(groups) <= 3 else 1] for group in groups]
            for chosen in product(*options):
                uses = 0
                for proof, _ in chosen:
                    uses |= proof.uses
                yield Route(
                    quantity,
                    {term: plan for group, (_, plan) in zip(groups, chosen, strict=True) for term in group},
                    self.graph.assumptions(uses),
                    tuple(dict.fromkeys(c for proof, _ in chosen for c in conditions_of(proof))),
                    tuple(dict.fromkeys(w for proof, _ in chosen for w in weaknesses_of(proof))),
                )

    def routes(self, quantity: Expr, loose: bool = False, whole: bool = False) -> list[Route]:
        """Best first. A later one needs more assumptions than an earlier one only to be rid of its weakness.

        `loose` admits routes that only bound the quantity. `whole` asks for joint laws where conditional ones
        would do.
        """
        if len(self.nodes.exprs) > self.most_nodes:  # earlier claims' tests slow every step for this one
            self.start_afresh()
        found = list(self.candidates(quantity, loose, whole))
        if not found and (split := term_by_term(quantity)) != quantity:
            found = list(self.candidates(split, loose, whole))
        kept: list[Route] = []
        for route in sorted(found, key=lambda route: (len(route.weaknesses), len(route.uses))):
            if not any(
                set(other.uses) <= set(route.uses)
                and set(other.weaknesses) <= set(route.weaknesses)
                and (other.uses or not route.uses)
                for other in kept
            ):
                kept.append(route)
        return kept

    def carried_terms(self, quantity: Expr) -> tuple[dict[Term, Expr], int, tuple[str, ...]]:
        """The target's terms that equal the source's, with the assumptions and conditions behind that."""
        same: dict[Term, Expr] = {}
        uses, conditions = 0, list[str]()
        for term in terms(quantity) if self.setting.spec.source else ():
            of, given = self.nodes.need(term)
            if (
                term.role == "target"
                and not within(of, self.nodes.computable(given))
                and (proof := self.graph.invariant(of, given, term.given))
            ):
                same[term], uses = evolve(term, role="source"), uses | proof.uses
                conditions += conditions_of(proof)
        return same, uses, tuple(dict.fromkeys(conditions))
