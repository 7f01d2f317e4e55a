"""Expressions about a population: `P(...)`, `E[...]`, metrics, and arithmetic over them."""

from collections.abc import Sequence

from attrs import frozen

from shiftspec.language.diagnostics import choices, listing
from shiftspec.language.expr import (
    Expr,
    Mean,
    Metric,
    Number,
    Role,
    conjunction,
    op,
    variance,
)
from shiftspec.language.expressions import FUNCTIONS, MATHEMATICS, MOST_BINS, Expressions, items
from shiftspec.language.parser import Node
from shiftspec.language.scope import AlreadyReported, Scope
from shiftspec.language.spec import Model


@frozen
class Signature:
    reads: str  # of the model: its "decision", its "ranking", its "probability", a "number", or "nothing"
    many_classes: bool = False
    options: tuple[str, ...] = ()


SIGNATURES = {
    "prevalence": Signature("nothing"),
    "accuracy": Signature("decision", True, ("top",)),
    "error": Signature("decision", True, ("top",)),
    "balanced_accuracy": Signature("decision", True),
    "sensitivity": Signature("decision", options=("specificity",)),
    "specificity": Signature("decision", options=("sensitivity",)),
    "ppv": Signature("decision"),
    "npv": Signature("decision"),
    "f1": Signature("decision", True),
    "net_benefit": Signature("decision"),
    "auroc": Signature("ranking", True),
    "average_precision": Signature("ranking"),
    "brier": Signature("probability", True),
    "log_loss": Signature("probability", True),
    "observed_expected": Signature("probability"),
    "calibration_slope": Signature("probability"),
    "ece": Signature("probability", True, ("bins",)),
    **{name: Signature("number") for name in ("mse", "rmse", "mae", "bias", "r2")},
    "coverage": Signature("nothing", True),
}
_SYNONYMS = {
    "auc": "auroc",
    "roc_auc": "auroc",
    "c_statistic": "auroc",
    "recall": "sensitivity",
    "tpr": "sensitivity",
    "precision": "ppv",
    "auprc": "average_precision",
    "f1_score": "f1",
}


class Quantities(Expressions):
    def __init__(self, scope: Scope, role: Role, default_model: Model | None = None) -> None:
        super().__init__(scope)
        self.role, self.default_model = role, default_model
        self.rows = Expressions(scope)

    def name(self, node: Node) -> Expr:
        return self.metric(node, [])

    def compare(self, node: Node) -> Expr:
        raise self.fault(
            "wrong-type",
            "a quantity is needed here, and this is a condition",
            node,
            f"for the share of rows that meet it, write `P({self.scope.text(node)})`",
        )

    member = compare

    def choice(self, node: Node, expected: Expr | None) -> Expr:
        raise self.fault("wrong-type", "`if` chooses row by row", node, "put it inside `E[...]`")

    def qualified(self, node: Node) -> Expr:
        domain, term = node.children
        roles = {"source": "source", "target": "target", **self.scope.domains}
        if domain not in roles:
            raise self.scope.unknown("domain", domain, roles)
        if roles[domain] == "source":
            if "source" not in self.scope.domains.values():
                raise self.scope.unknown("source", domain, [], "add a `source NAME { }` block")
            return Quantities(self.scope, "source").any(term)
        if domain != "target" and list(self.scope.domains.values()).count("target") > 1:
            raise self.fault(
                "wrong-domain",
                "a claim is answered for every target, so it cannot name one",
                domain,
                f"leave out `{domain}.`",
            )
        return Quantities(self.scope, "target").any(term)

    def moment(self, node: Node) -> Expr:
        symbol, value, conditions = node.children
        if symbol not in ("E", "sd"):
            raise self.fault(
                "unknown-function",
                f"`{symbol}[...]` is not a quantity",
                symbol,
                "write `E[...]`, `sd[...]` or `P(...)`",
            )
        of, given = self.rows.numeric(value), self.rows.conditions(items(conditions))
        return Mean(of, given, self.role) if symbol == "E" else op("sqrt", variance(of, given, self.role))

    def call(self, node: Node) -> Expr:
        function, args, given = node.children[0], items(node.children[1]), items(node.children[2])
        if function == "P" and args:
            events = [self.rows.condition(arg) for arg in args]
            return Mean(conjunction(events), self.rows.conditions(given), self.role)
        if function in MATHEMATICS:
            return super().call(node)
        if function in ("E", "sd", "P"):
            raise self.fault("wrong-arguments", "write `P(event | event)` or `E[value | event]`", node)
        if given:
            raise self.fault(
                "wrong-arguments", "a metric takes no `|`", node, "restrict the claim with `where`"
            )
        return self.metric(node, args)

    def metric(self, node: Node, args: Sequence[Node]) -> Expr:
        name = node.children[0]
        if name not in SIGNATURES:
            if name in self.scope.declared or name in FUNCTIONS:
                text = self.scope.text(node)
                raise self.fault(
                    "wrong-type",
                    f"`{text}` has a value for each row, and a quantity is needed",
                    node,
                    f"write `E[{text}]`, or `P({text} = ...)`",
                )
            if name.lower() in _SYNONYMS:
                raise self.fault(
                    "unknown-metric",
                    f"there is no metric called `{name}`",
                    name,
                    f"did you mean `{_SYNONYMS[name.lower()]}`?",
                )
            raise self.scope.unknown("metric", name, SIGNATURES)
        named = [arg for arg in args if arg.data != "compare"]
        if len(named) > 1:
            raise self.fault(
                "wrong-arguments", "a metric takes one model", named[1], "write options as `name = value`"
            )
        model = (
            self.model(named[0])
            if named
            else self.only_model(node, SIGNATURES[name].reads == "nothing" and name != "coverage")
        )
        options = self.options(name, model, [arg for arg in args if arg.data == "compare"])
        self.check_suits(name, model, options, node)
        return Metric(str(name), model.name, tuple(sorted(options.items())), (), self.role)

    def only_model(self, node: Node, any_will_do: bool = False) -> Model:
        models = [self.default_model] if self.default_model else list(self.scope.models.values())
        if any_will_do:
            models = list({(model.outcome, model.abstains): model for model in models}.values())
        if len(models) == 1:
            return models[0]
        word = self.scope.text(node).partition("(")[0]
        if models:
            raise self.fault(
                "which-model",
                f"`{word}` could be about {listing(f'`{m.name}`' for m in models)}",
                node,
                f"name one, as in `{word}({models[0].name})`",
            )
        if "model" in self.scope.syntax.unread_words or any(
            s.data == "model" for s in self.scope.syntax.statements
        ):
            raise AlreadyReported
        raise self.fault(
            "no-model", f"`{word}` needs a model", node, "declare one: `model NAME predicts OUTCOME`"
        )

    def options(self, name: str, model: Model, given: Sequence[Node]) -> dict[str, Number]:
        signature = SIGNATURES[name]
        allowed = [
            *signature.options,
            *["threshold"] * (signature.reads == "decision"),
            *["class"] * (model.outcome.type.finite and name != "coverage"),
        ]
        options: dict[str, Number] = {}
        for node in given:
            left, symbol, value = node.children
            key = self.scope.text(left)
            if key not in allowed or symbol != "=":
                raise self.fault(
                    "unknown-option", f"`{name}` has no option `{key}`", left, choices(key, allowed)
                )
            if key in options:
                raise self.fault("repeated-line", f"`{key}` is given twice", left)
            if key == "class":
                if not self.names_a_level(value, model.outcome):
                    raise self.fault(
                        "unknown-level", f"a level of `{model.outcome.name}` is needed here", value
                    )
                options[key] = self.level(value, model.outcome).value
            elif key in ("bins", "top"):
                options[key] = self.rows.whole(value, 1, MOST_BINS)
            else:
                options[key] = self.rows.constant(value)
                if (key != "threshold" or model.scale == "probability") and not 0 <= options[key] <= 1:
                    raise self.fault("out-of-range", f"`{key}` must be between 0 and 1", value)
        if len(options.keys() & {"threshold", "top", "sensitivity", "specificity"}) > 1:
            raise self.fault(
                "wrong-arguments", "these options each set the operating point; keep one", given[-1]
            )
        return options

    def check_suits(self, name: str, model: Model, options: dict[str, Number], node: Node) -> None:
        signature, outcome = SIGNATURES[name], model.outcome
        one_class = (
            outcome.type.binary
            or "class" in options
            or (outcome.type.positive is not None and not signature.many_classes)
        )
        problem = hint = ""
        if name != "coverage" and (signature.reads == "number") == outcome.type.finite:
            problem = (
                f"does not suit the {'finite' if outcome.type.finite else 'real'} outcome `{outcome.name}`"
            )
            hint = (
                "try `brier` or `error`"
                if outcome.type.finite
                else "try `mse`, `rmse`, `mae`, `bias` or `r2`"
            )
        elif outcome.type.finite and not one_class and (not signature.many_classes or "threshold" in options):
            problem = f"is about one class, and `{outcome.name}` has many"
            hint = f"name it, as in `{name}(class = {(*outcome.type.levels, 'LEVEL')[0]})`"
        elif signature.reads == "probability" and model.scale == "score":
            problem, hint = (
                f"needs probabilities, and `{model.name}` gives a score",
                "a score only ranks: try `auroc`",
            )
        elif model.scale == "decision" and (
            options.keys() - {"class", "bins"} or name in ("log_loss", "calibration_slope", "net_benefit")
        ):
            problem = f"needs more here than the decision that `{model.name}` gives"
        elif "top" in options and (one_class or not model.output.type.vector):
            problem = "takes `top` only for a model of many classes"
        elif name == "net_benefit" and (
            model.scale == "score" or options.get("threshold", model.threshold) is None
        ):
            problem, hint = "needs a threshold that is a probability", "write `net_benefit(threshold = 0.2)`"
        elif (
            name == "net_benefit"
            and model.scale == "probability"
            and options.get("threshold", model.threshold) == 1
        ):
            problem = "has no value at a threshold of 1"
        if problem:
            raise self.fault("unsuitable-metric", f"`{name}` {problem}", node, hint)
        if signature.reads == "decision" and not options.keys() - {"class"}:
            self.needs_threshold(model, node)
