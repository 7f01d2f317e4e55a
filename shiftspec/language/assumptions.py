"""`assume` statements."""

from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from shiftspec.language.diagnostics import choices
from shiftspec.language.expr import Expr, Variable, causes, walk
from shiftspec.language.expressions import Expressions, items
from shiftspec.language.parser import Node
from shiftspec.language.printing import show
from shiftspec.language.scope import Scope, unquoted
from shiftspec.language.spec import (
    Assumption,
    Body,
    Diagram,
    Factor,
    Independence,
    Invariance,
    MissingAtRandom,
    Slack,
    Tilt,
)


def assumption(scope: Scope, node: Node) -> Assumption:
    label, statement, about, because = node.children
    body = _body(scope, statement)
    domain = about and about.children[0]
    if domain is not None and domain not in scope.domains:
        raise scope.unknown("domain", domain, scope.domains)
    if isinstance(body, Invariance | Tilt) or (isinstance(body, Diagram) and body.stable):
        if "source" not in scope.domains.values() and "source" not in scope.syntax.unread_words:
            raise scope.fault(
                "no-source",
                "this links a source to a target, and there is no source",
                statement,
                "add a `source NAME { }` block",
            )
        if domain is not None and scope.domains[domain] == "source":
            raise scope.fault(
                "wrong-domain", "this links the source to a target, so `for` names the target", about
            )
    name = (
        label.children[0]
        if label
        else scope.syntax.tidy(statement.meta.start_pos, (about or statement).meta.end_pos)
    )
    return Assumption(
        str(name),
        body,
        domain and str(domain),
        unquoted(because.children[0]) if because else "",
        scope.syntax.span(statement),
    )


def _body(scope: Scope, node: Node) -> Body:
    reader = Expressions(scope)
    match node.data:
        case "invariant":
            return _invariance(scope, node)
        case "independent":
            sides, given = items(node.children[0]), reader.variables(items(node.children[1]))
            if len(sides) != 2:
                raise scope.fault(
                    "wrong-arguments",
                    "`independent` takes two variables or groups",
                    node,
                    "name a list first, as in `group x = a, b`",
                )
            left, right = reader.variables(sides[:1]), reader.variables(sides[1:])
            _check_apart(scope, left, right, node, "on both sides of `independent`")
            _check_apart(scope, left + right, given, node, "on both sides of `|`")
            return Independence(left, right, given)
        case "missing":
            variable, given = scope.variable(node.children[0]), reader.variables(items(node.children[1]))
            _check_apart(scope, (variable,), given, node, "missing, and cannot also explain why")
            return MissingAtRandom(variable, given, slack(scope, node.children[2], (variable,)))
        case "tilted":
            return Tilt(reader.variables(items(node.children[0])))
    return _diagram(scope, node)


def _check_apart(
    scope: Scope, left: tuple[Expr, ...], right: tuple[Expr, ...], node: Node, problem: str
) -> None:
    if shared := set(left) & set(right):
        raise scope.fault("both-sides", f"`{min(map(show, shared))}` is {problem}", node)


def is_factor(node: Node) -> bool:
    return bool(node.data == "call" and node.children[0] == "P" and node.children[1])


def factor(scope: Scope, node: Node) -> Factor:
    if not is_factor(node):
        raise scope.fault(
            "wrong-type", "a factor is needed here", node, "write it as `P(A | B)`, with your own variables"
        )
    reader, (_, left, right) = Expressions(scope), node.children
    reader.variables(items(left) + items(right))
    of, given = reader.variables(items(left)), reader.variables(items(right))
    _check_apart(scope, of, given, node, "on both sides of `|`")
    return Factor(of, given)


def slack(scope: Scope, node: Node | None, of: tuple[Expr, ...]) -> Slack | None:
    if node is None:
        return None
    kind, size = node.children[0], Expressions(scope).constant(node.children[1])
    if kind not in ("ratio", "odds", "tv"):
        raise scope.fault(
            "unknown-option", f"`{kind}` is not a kind of slack", kind, choices(kind, ["ratio", "odds", "tv"])
        )
    if not (0 <= size <= 1 if kind == "tv" else 1 <= size <= 10**6):
        allowed = "between 0 and 1" if kind == "tv" else "from 1 (no change) to a million"
        raise scope.fault("out-of-range", f"`{kind}` must be {allowed}", node.children[1])
    if kind == "odds" and not all(variable.type.finite for variable in of):
        raise scope.fault(
            "wrong-type", "only a finite variable has odds", node, "use `within ratio` or `within tv`"
        )
    return None if size == (0 if kind == "tv" else 1) else Slack(kind.value, size)


def _invariance(scope: Scope, node: Node) -> Invariance:
    stable = factor(scope, node.children[0])
    lines = {kind: found[0] for kind, found in scope.lines(node.children[1:]).items()}
    where = Expressions(scope).condition(lines["where"].children[0]) if "where" in lines else None
    if where is not None:
        parts = walk([where], lambda part: () if part in stable.given else causes(part))
        for part in parts:
            if isinstance(part, Variable) and part not in stable.given and not causes(part):
                raise scope.fault(
                    "wrong-condition",
                    f"`where` is about what follows `|`, and `{part.name}` is not there",
                    lines["where"],
                    f"add `{part.name}` after the `|`",
                )
    # `P(y | x = a)` speaks of one value of x, not of both sides of that comparison.
    events = [item for item in items(node.children[0].children[2]) if item.data in ("compare", "member")]
    if events:
        raise scope.fault(
            "wrong-condition",
            "a factor is conditioned on variables, and this is an event",
            events[0],
            f"for that event alone, end with `where {scope.text(events[0])}`; for both sides of it, "
            "name it with `let`",
        )
    return Invariance(stable, where, slack(scope, lines.get("within"), stable.of))


def _diagram(scope: Scope, node: Node) -> Diagram:
    parents: dict[Variable, dict[Variable, None]] = {}
    stable: list[Variable] = []
    scope.variables_in(name for line in node.children for names in line.children for name in names.children)
    for line in node.children:
        layers = [scope.variables_in(names.children) for names in line.children]
        for variable in (variable for layer in layers for variable in layer):
            parents.setdefault(variable, {})
        for above, below in pairwise(layers):
            for child in below:
                parents[child] |= dict.fromkeys(above)
        if line.data == "stable":
            stable += layers[0]
    try:
        order = list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = " -> ".join(variable.name for variable in error.args[1][:12])
        raise scope.fault("cycle", f"the graph has a cycle: {cycle}", node) from None
    return Diagram(
        tuple((variable, tuple(parents[variable])) for variable in order), tuple(dict.fromkeys(stable))
    )
