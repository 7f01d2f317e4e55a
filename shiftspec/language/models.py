"""`model` blocks."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from attrs import evolve

from shiftspec.language.arithmetic import limits
from shiftspec.language.diagnostics import choices
from shiftspec.language.expr import (
    PROBABILITY,
    REAL,
    Expr,
    Number,
    Op,
    Type,
    Variable,
    base_variables,
    terms,
    walk,
)
from shiftspec.language.expressions import Expressions
from shiftspec.language.parser import Node
from shiftspec.language.quantities import Quantities
from shiftspec.language.scope import AlreadyReported, Scope, unquoted
from shiftspec.language.spec import Adaptation, Model

SCALES = ("probability", "logit", "score", "decision")


def declare_model(scope: Scope, node: Node) -> None:
    name, outcome = node.children[0], scope.variable(node.children[1])
    lines = {kind: found[0] for kind, found in scope.lines(node.children[2:]).items()}
    if outcome.type.kind not in ("finite", "real") or outcome.type.vector:
        raise scope.fault(
            "wrong-type",
            f"a model predicts a class or a number, and `{outcome.name}` is neither",
            node.children[1],
        )
    sources = [
        lines[kind] for kind in ("formula", "column", "columns", "recalibrates", "updates") if kind in lines
    ]
    if len(sources) > 1:
        raise scope.fault(
            "repeated-line",
            "a model's output comes from one of `formula`, `column`, `columns`, `recalibrates` and `updates`",
            sources[1],
        )
    scale = _scale(scope, outcome, lines.get("output"))
    kind = _output_type(scope, node, outcome, scale, lines)
    inputs = scope.variables_in(lines["inputs"].children[0].children) if "inputs" in lines else None
    definition = _formula(scope, lines["formula"], outcome, scale, inputs) if "formula" in lines else None
    adaptation = _correction(scope, lines, outcome, scale)
    if adaptation and adaptation.kind == "recalibrates":
        definition = Op(
            "recalibrated", (scope.models[adaptation.base or ""].output,), kind, scope.fitted.get(name)
        )
    column = next((unquoted(lines[key].children[0]) for key in ("column", "columns") if key in lines), None)
    output = Variable(
        str(name), kind, scope.syntax.span(name), column, definition, None if definition else inputs
    )
    fitted_on = str(lines["fitted_on"].children[0]) if "fitted_on" in lines else None
    threshold = _threshold(scope, lines.get("threshold"), output, outcome, scale)
    if "minimizing" in lines:
        if "threshold" in lines or adaptation or not outcome.type.binary or scale == "decision":
            raise scope.fault(
                "wrong-type",
                "`threshold minimizing` needs a binary outcome's score, "
                "with no other threshold or correction",
                lines["minimizing"],
            )
        adaptation, threshold = Adaptation("minimizing"), scope.fitted.get(name, Fraction(1, 2))
    scope.variables[name] = output
    scope.models[name] = Model(output, outcome, scale, threshold, fitted_on=fitted_on, adaptation=adaptation)


def _correction(scope: Scope, lines: Mapping[str, Node], outcome: Variable, scale: str) -> Adaptation | None:
    line = lines.get("recalibrates") or lines.get("updates")
    if line is None:
        return None
    name = line.children[0]
    if name not in scope.models:
        raise (
            AlreadyReported
            if name in scope.declared and name not in scope.variables
            else scope.unknown("model", name, scope.models)
        )
    if (
        scope.models[name].outcome != outcome
        or scale not in ("probability", "number")
        or "inputs" in lines
        or scope.models[name].adaptation
    ):
        raise scope.fault(
            "wrong-type",
            f"a correction of `{name}` predicts the same outcome, and takes no `inputs` or `output`; "
            f"`{name}` may not be adapted itself",
            line,
        )
    if line.data == "recalibrates":
        return Adaptation("recalibrates", str(name))
    order = scope.variable(line.children[1])
    if order.type.kind not in ("date", "real") or order.type.vector:
        raise scope.fault("wrong-type", "rows are put in order by a date or a number", line.children[1])
    return Adaptation("updates", str(name), order)


def declare_objectives(scope: Scope, statements: Sequence[Node]) -> None:
    """What a threshold minimises may name any model, its own above all, so it is read last."""
    for node in statements:
        for line in node.lines("minimizing") if node.children[0] in scope.models else ():
            with scope.recovering():
                model = scope.models[node.children[0]]
                quantity = Quantities(scope, "target", model).numeric(line.children[0])
                if not terms(quantity):
                    raise scope.fault(
                        "wrong-type", "a quantity is needed here, such as `error`", line.children[0]
                    )
                scope.models[model.name] = evolve(
                    model, adaptation=Adaptation("minimizing", quantity=quantity)
                )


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
    if (
        lines.keys().isdisjoint(["columns", "recalibrates", "updates"])
        and len(levels) == 2
        and not outcome.type.open
    ):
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
    # Interval arithmetic is exact when no variable is read twice.
    variables = base_variables([formula])
    return (
        all(v.type.finite for v in variables)
        and not any(isinstance(p, Variable) and p.definition for p in walk([formula]))
        and _reads(formula) == len(variables)
    )


def _reads(formula: Expr) -> int:
    return sum(map(_reads, formula.args)) if isinstance(formula, Op) else isinstance(formula, Variable)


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
