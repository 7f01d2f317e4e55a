"""`variable`, `group`, `let` and `model`, resolved in the order in which they depend on each other."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from graphlib import CycleError, TopologicalSorter
from typing import Any

from attrs import evolve
from lark import Token

from shiftspec.language.arithmetic import limits
from shiftspec.language.diagnostics import choices
from shiftspec.language.expr import (
    BINARY,
    BLANK,
    PROBABILITY,
    REAL,
    Expr,
    Number,
    Op,
    Type,
    Variable,
    base_variables,
)
from shiftspec.language.expressions import TRUTH, Expressions, label_of
from shiftspec.language.parser import Node
from shiftspec.language.scope import Scope, unquoted
from shiftspec.language.spec import Model

SCALES = ("probability", "logit", "score", "decision")


def declare_all(scope: Scope, statements: Sequence[Node]) -> None:
    derived: dict[str, Node] = {}
    for node in statements:
        for name in node.children[0].children if node.data == "variable" else node.children[:1]:
            with scope.recovering():
                scope.declare(name, scope.declared)
                if node.data != "variable":
                    derived[name] = node
    for node in statements:
        if node.data == "variable":
            with scope.recovering():
                _variables(scope, node)
    resolvers: dict[str, Callable[[Scope, Node], None]] = {"group": _group, "let": _let, "model": _model}
    for name in _in_dependency_order(scope, derived):
        with scope.recovering():
            resolvers[derived[name].data](scope, derived[name])
    for name, model in scope.models.items():
        for line in derived[name].find_data("abstains"):
            with scope.recovering():
                scope.models[name] = evolve(model, abstains=Expressions(scope).condition(line.children[0]))


def _in_dependency_order(scope: Scope, derived: Mapping[str, Node]) -> list[str]:
    def mentions(node: Node) -> list[str]:
        found: list[Token] = node.children[1:2] if node.data == "model" else []
        for line in node.children[1:]:
            if not isinstance(line, Token) and line.data != "abstains":
                found += [
                    t
                    for part in line.iter_subtrees()
                    if part.data in ("name", "names")
                    for t in part.children
                ]
        return [name for name in found if name in derived]

    needs = {name: mentions(node) for name, node in derived.items()}
    while True:
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = error.args[1][::-1]
            scope.errors += scope.fault(
                "cycle",
                f"`{cycle[0]}` is defined through itself: {' -> '.join(cycle[:12])}",
                derived[cycle[0]].children[0],
            ).diagnostics
            needs = {
                name: [n for n in used if n not in cycle] for name, used in needs.items() if name not in cycle
            }


def _variables(scope: Scope, node: Node) -> None:
    names, kind, column = node.children
    if column is not None and len(names.children) > 1:
        raise scope.fault(
            "wrong-arguments",
            "one column cannot hold several variables",
            column,
            "declare each on its own line",
        )
    for name in names.children:
        declared = _type(scope, name, kind)
        if column is not None and (
            declared.kind == "opaque" or (column.data == "columns" and declared.kind != "real")
        ):
            problem = (
                "an opaque variable is in no table"
                if declared.kind == "opaque"
                else "only a `real` variable can span `columns`"
            )
            raise scope.fault("wrong-type", problem, column)
        if column is not None and column.data == "columns":
            declared = evolve(declared, vector=True)
        scope.variables[name] = Variable(
            str(name), declared, scope.syntax.span(name), column and unquoted(column.children[0])
        )


def _type(scope: Scope, name: str, node: Node) -> Type:
    seen = scope.found.get(name, ())
    blank = (BLANK,) * (BLANK in seen)
    match node.data:
        case "binary":
            return evolve(BINARY, levels=BINARY.levels + blank)
        case "category":
            labels = dict.fromkeys(
                [*(label for label in seen if label != BLANK), *scope.mentioned.get(name, ())]
            )
            return Type("finite", (*labels, *blank), open=not scope.closed)
        case "real":
            return (
                REAL
                if node.children[0] is None
                else Type("real", limits=Expressions(scope).ends(node.children[0]))
            )
        case "listed":
            listed = _listed(scope, *node.children)
            return evolve(listed, levels=listed.levels + blank)
    return Type("date" if node.data == "date" else "opaque")


def _listed(scope: Scope, levels: Node, positive: Node | None) -> Type:
    labels: list[str] = []
    for level in levels.children:
        if label_of(level) in labels or label_of(level) in ("", BLANK):
            raise scope.fault(
                "duplicate-name", f"the level `{label_of(level)}` is blank or listed twice", level
            )
        labels.append(label_of(level))
    meanings = {TRUTH.get(label.lower(), label): label for label in labels}
    chosen = meanings["1"] if len(labels) == 2 and meanings.keys() == {"0", "1"} else None
    if positive is not None:
        chosen = label_of(positive)
        if chosen not in labels:
            raise scope.fault(
                "unknown-level", f"`{chosen}` is not among the levels", positive, choices(chosen, labels)
            )
    if chosen is not None and len(labels) == 2:
        labels.sort(key=lambda label: label == chosen)
    return Type("finite", tuple(labels), positive=None if chosen is None else labels.index(chosen))


def _group(scope: Scope, node: Node) -> None:
    scope.groups[node.children[0]] = scope.variables_in(node.children[1].children)


def _let(scope: Scope, node: Node) -> None:
    name, definition = node.children[0], Expressions(scope).any(node.children[1])
    scope.variables[name] = Variable(
        str(name), definition.type, scope.syntax.span(name), definition=definition
    )
    if isinstance(definition, Op):
        scope.named.setdefault(definition, scope.variables[name])


def _model(scope: Scope, node: Node) -> None:
    name, outcome = node.children[0], scope.variable(node.children[1])
    lines = {kind: found[0] for kind, found in scope.lines(node.children[2:]).items()}
    if outcome.type.kind not in ("finite", "real") or outcome.type.vector:
        raise scope.fault(
            "wrong-type",
            f"a model predicts a class or a number, and `{outcome.name}` is neither",
            node.children[1],
        )
    sources = [lines[kind] for kind in ("formula", "column", "columns") if kind in lines]
    if len(sources) > 1:
        raise scope.fault(
            "repeated-line",
            "a model's output comes from one of `formula`, `column` and `columns`",
            sources[1],
        )
    scale = _scale(scope, outcome, lines.get("output"))
    kind = _output_type(scope, node, outcome, scale, lines)
    inputs = scope.variables_in(lines["inputs"].children[0].children) if "inputs" in lines else None
    definition = _formula(scope, lines["formula"], outcome, scale, inputs) if "formula" in lines else None
    column = next((unquoted(lines[key].children[0]) for key in ("column", "columns") if key in lines), None)
    output = Variable(
        str(name), kind, scope.syntax.span(name), column, definition, None if definition else inputs
    )
    fitted_on = str(lines["fitted_on"].children[0]) if "fitted_on" in lines else None
    threshold = _threshold(scope, lines.get("threshold"), output, outcome, scale)
    scope.variables[name] = output
    scope.models[name] = Model(output, outcome, scale, threshold, fitted_on=fitted_on)


def _scale(scope: Scope, outcome: Variable, line: Node | None) -> Any:
    if line is None:
        return "probability" if outcome.type.finite else "number"
    word = line.children[0]
    if not outcome.type.finite:
        raise scope.fault(
            "wrong-type", f"`{outcome.name}` is real, so the output is a number", line, "remove this line"
        )
    if word not in SCALES:
        raise scope.fault("unknown-option", f"`{word}` is not a kind of output", word, choices(word, SCALES))
    return str(word)


def _output_type(scope: Scope, node: Node, outcome: Variable, scale: str, lines: Mapping[str, Node]) -> Type:
    if scale in ("decision", "number"):
        if "columns" in lines:
            raise scope.fault("wrong-type", f"a {scale} is in one `column`", lines["columns"])
        return evolve(outcome.type, levels=outcome.type.known_levels) if scale == "decision" else REAL
    single = PROBABILITY if scale == "probability" else REAL
    levels = outcome.type.known_levels
    if outcome.type.binary and "columns" not in lines:
        return single
    if "columns" in lines and unquoted(lines["columns"].children[0]).count("*") != 1:
        raise scope.fault(
            "wrong-arguments", "the pattern needs one `*`, which stands for the level", lines["columns"]
        )
    if "columns" not in lines and len(levels) == 2 and not outcome.type.open:
        raise scope.fault(
            "no-positive-level",
            f"which level of `{outcome.name}` does `{node.children[0]}` predict?",
            node.children[1],
            f"end its declaration with `positive {levels[1]}` or `positive {levels[0]}`",
        )
    if "column" in lines or "formula" in lines:
        raise scope.fault(
            "wrong-type",
            f"`{outcome.name}` is not binary, so the model needs a {scale} for each class",
            lines.get("column") or lines["formula"],
            'write `columns "p_*"`, or `output decision`',
        )
    return evolve(single, vector=True, levels=levels)


def _formula(
    scope: Scope, line: Node, outcome: Variable, scale: str, inputs: Sequence[Variable] | None
) -> Expr:
    reader = Expressions(scope)
    if scale == "decision":
        formula = reader.any(line.children[0], outcome)
        if formula.type.known_levels != outcome.type.known_levels and not (
            formula.type.binary and outcome.type.binary
        ):
            raise scope.fault(
                "wrong-type", f"a decision must be a level of `{outcome.name}`", line.children[0]
            )
    else:
        formula = reader.numeric(line.children[0])
        low, high = limits(formula)
        if scale == "probability" and (
            high < 0 or low > 1 or (_has_fixed_values(formula) and (low < 0 or high > 1))
        ):
            raise scope.fault(
                "out-of-range",
                "this is not a probability",
                line.children[0],
                "add `output score` or `output logit`",
            )
    extra = [v for v in base_variables([formula]) if inputs is not None and v not in base_variables(inputs)]
    if extra and not all(v.inputs and set(v.inputs) <= set(inputs or ()) for v in extra):
        raise scope.fault(
            "wrong-arguments", f"the formula uses `{extra[0].name}`, which is not among the inputs", line
        )
    return formula


def _has_fixed_values(formula: Expr) -> bool:
    if isinstance(formula, Op) and formula.name == "if":
        return all(map(_has_fixed_values, formula.args[1:]))
    return not base_variables([formula])


def _threshold(
    scope: Scope, line: Node | None, output: Variable, outcome: Variable, scale: str
) -> Number | None:
    applies = outcome.type.binary and scale != "decision"
    if line is None:
        defaults = {"probability": Fraction(1, 2), "logit": Fraction(0)}
        return defaults.get(scale) if applies and not output.type.vector else None
    if not applies:
        raise scope.fault(
            "wrong-type", "only a score or probability for a binary outcome has a threshold", line
        )
    value = Expressions(scope).constant(line.children[0])
    if scale == "probability" and not 0 <= value <= 1:
        raise scope.fault("out-of-range", "a probability's threshold is between 0 and 1", line.children[0])
    return value
