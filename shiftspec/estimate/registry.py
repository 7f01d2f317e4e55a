"""The installed estimators, and the choice among them."""

import inspect
import math
from collections.abc import Iterable, Mapping
from importlib.metadata import entry_points

import pluggy
from attrs import frozen

from shiftspec.language.diagnostics import Diagnostic, choices, fault
from shiftspec.language.spec import Using
from shiftspec.plan import Plan
from shiftspec.plugin import Estimator, Hooks

ROWS_PER_STRATUM = 25
# Tried in this order when a claim names none. Other plugins come after, for plans that these decline.
PREFERRED = {
    "direct": "one sample shows all that the claim reads",
    "stratified": "the borrowed factor has few strata, so no model is needed",
    "doubly_robust": "it is right if either its outcome model or its weights are",
    "likelihood": "a hidden law must be unmixed, and this uses all of the signal",
    "entropy_balancing": "the target is known by its means",
    "chain": "the plan multiplies several factors",
    "linear_program": "no formula covers this claim, and its variables are few",
}


class PluginFault(Exception):
    """An estimator raised, or returned nonsense. The message names it."""


@frozen
class Installed:
    name: str
    plugin: str
    kind: type[Estimator]

    @property
    def options(self) -> list[str]:
        return list(inspect.signature(self.kind).parameters)

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.kind) or "").partition("\n")[0]


@frozen(eq=False)
class Choice:
    name: str
    estimator: Estimator
    reason: str


def declines(name: str, estimator: Estimator, plan: Plan) -> str | None:
    try:
        return estimator.declines(plan)
    except Exception as error:
        raise PluginFault(f"the estimator `{name}` raised {type(error).__name__}: {error}") from error


@frozen(eq=False)
class Registry:
    installed: Mapping[str, Installed]
    problems: tuple[Diagnostic, ...]

    def named(self, using: Using) -> Choice:
        if using.name not in self.installed:
            raise fault(
                "unknown-estimator",
                f"no installed estimator is called `{using.name}`",
                using.span,
                choices(using.name, self.installed),
            )
        entry = self.installed[using.name]
        for option in dict(using.options).keys() - entry.options:
            raise fault(
                "unknown-option",
                f"`{using.name}` has no option `{option}`",
                using.span,
                choices(option, entry.options) or "it takes none",
            )
        try:
            return Choice(using.name, entry.kind(**dict(using.options)), "the claim asks for it")
        except Exception as error:
            raise fault(
                "wrong-arguments",
                f"`{using.name}` refuses these options: {next(iter(error.args), error)}",
                using.span,
            ) from None

    def default_for(self, plan: Plan, donor_rows: float = math.inf) -> Choice | None:
        strata = (
            math.prod(len(expr.type.levels) for expr in plan.borrowed.factor.given) if plan.borrowed else 0
        )
        sparse = (
            strata * ROWS_PER_STRATUM > donor_rows
            and plan.borrowed is not None
            and len(plan.borrowed.factor.given) > 1
        )
        order = sorted(
            self.installed,
            key=lambda name: [*PREFERRED, name].index(name) + 1.5 * (sparse and name == "stratified"),
        )
        for name in order:
            try:
                estimator = self.installed[name].kind()
                if declines(name, estimator, plan) is None:
                    return Choice(
                        name, estimator, PREFERRED.get(name, "no bundled estimator takes this plan")
                    )
            except Exception:  # a stranger's estimator may not spoil a claim that never asked for it
                if name in PREFERRED:
                    raise
        return None


def discover(extra: Iterable[object] = ()) -> Registry:
    """Every plugin with a `shiftspec` entry point, and any `extra` objects with the hook."""
    manager = pluggy.PluginManager("shiftspec")
    manager.add_hookspecs(Hooks)
    installed: dict[str, Installed] = {}
    problems = []
    points = sorted(
        entry_points(group="shiftspec"), key=lambda point: (point.value != "shiftspec_estimators", point.name)
    )
    for label, load in [
        *((point.name, point.load) for point in points),
        *((type(p).__name__, lambda p=p: p) for p in extra),
    ]:
        try:
            plugin = load()
            manager.register(plugin, label)
            others = [other for other in manager.get_plugins() if other is not plugin]
            offered = [
                item
                for found in manager.subset_hook_caller("shiftspec_estimators", others)()
                for item in found.items()
            ]
            for name, kind in offered:
                if name in installed:
                    raise ValueError(f"`{name}` is already provided by `{installed[name].plugin}`")
                installed[name] = Installed(name, label, kind)
        except (Exception, SystemExit) as error:
            problems.append(
                Diagnostic(
                    "broken-plugin",
                    f"the plugin `{label}` failed to load: {type(error).__name__}: {error}",
                    severity="warning",
                )
            )
    return Registry(installed, tuple(problems))
