"""The assumption graph, as Mermaid or DOT."""

from collections.abc import Iterable, Iterator

from attrs import Factory, define

from shiftspec.findings import Findings
from shiftspec.language.diagnostics import printable
from shiftspec.language.expr import Expr, Variable, causes, operands, walk
from shiftspec.language.spec import Diagram, Factor, Invariance, Spec
from shiftspec.metrics.definitions import expanded
from shiftspec.plan import variables_of

_MERMAID_SHAPES = {
    "variable": '(["{}"])',
    "factor": '["{}"]',
    "assumption": '{{{{"{}"}}}}',
    "claim": '[["{}"]]',
}
_DOT_SHAPES = {"variable": "ellipse", "factor": "box", "assumption": "hexagon", "claim": "component"}


@define
class Graph:
    nodes: dict[tuple[str, str], int] = Factory(dict)  # kind and label
    edges: dict[tuple[int, int, str], None] = Factory(dict)

    def node(self, kind: str, label: str) -> int:
        return self.nodes.setdefault((kind, label), len(self.nodes))

    def link(self, start: int, end: int, label: str = "") -> None:
        self.edges[start, end, label] = None

    def feed(self, exprs: Iterable[Expr], end: int, label: str = "") -> None:
        for part in walk(exprs, lambda part: () if isinstance(part, Variable) else operands(part)):
            if isinstance(part, Variable):
                self.link(self.node("variable", part.name), end, label)

    def factor(self, factor: Factor) -> int:
        node = self.node("factor", factor.written())
        self.feed(factor.of, node)
        self.feed(factor.given, node, "given")
        return node


def graph_of(spec: Spec, findings: Findings) -> Graph:
    graph = Graph()
    for variable in spec.variables.values():
        graph.feed(causes(variable), graph.node("variable", variable.name), "input")
    for assumption in spec.assumptions:
        node, body = graph.node("assumption", assumption.name), assumption.body
        if isinstance(body, Invariance):
            graph.link(graph.factor(body.factor), node, str(body.slack or "invariant"))
        elif isinstance(body, Diagram):
            for variable, parents in body.parents:
                graph.feed(parents, graph.node("variable", variable.name), "causes")
                graph.link(
                    graph.factor(Factor((variable,), parents)),
                    node,
                    "stable" if variable in body.stable else "may shift",
                )
        else:
            graph.feed(variables_of(assumption), node)
    for claim in spec.claims:
        answers = [answer for answer in findings.claims if answer.name == claim.name]
        verdicts = ", ".join(dict.fromkeys(answer.verdict for answer in answers))
        node = graph.node("claim", f"{claim.name} ({verdicts})" if verdicts else claim.name)
        uses = dict.fromkeys(name for answer in answers for name in answer.uses)
        for name in uses:
            graph.link(graph.node("assumption", name), node, "used by")
        if not uses:
            graph.feed(
                claim.subject.variables
                if isinstance(claim.subject, Factor)
                else [expanded(claim.subject, spec.models)],
                node,
            )
    return graph


def _entities(text: str) -> str:
    """Nothing but plain words survives as itself, so no name can become markup."""
    return "".join(c if c.isalnum() or c in " _,.=()" else f"#{ord(c)};" for c in printable(text))


def mermaid(graph: Graph) -> Iterator[str]:
    yield "flowchart LR"
    yield from (
        f"  n{place}{_MERMAID_SHAPES[kind].format(_entities(label))}"
        for (kind, label), place in graph.nodes.items()
    )
    for start, end, label in graph.edges:
        arrow = f'-->|"{_entities(label)}"|' if label else "-->"
        yield f"  n{start} {arrow} n{end}"


def dot(graph: Graph) -> Iterator[str]:
    def text(label: str) -> str:
        return '"' + printable(label).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") + '"'

    yield from ("digraph assumptions {", "  rankdir=LR")
    yield from (
        f"  n{place} [label={text(label)}, shape={_DOT_SHAPES[kind]}]"
        for (kind, label), place in graph.nodes.items()
    )
    yield from (f"  n{start} -> n{end} [label={text(label)}]" for start, end, label in graph.edges)
    yield "}"
