"""The estimators that come with shiftspec. They use nothing that an outside plugin could not."""

from shiftspec.plugin import Estimator, hookimpl
from shiftspec_estimators.chain import Chain
from shiftspec_estimators.direct import Direct
from shiftspec_estimators.doubly_robust import DoublyRobust
from shiftspec_estimators.linear_program import LinearProgram
from shiftspec_estimators.regression import OutcomeRegression
from shiftspec_estimators.stratified import Stratified
from shiftspec_estimators.tilting import EntropyBalancing
from shiftspec_estimators.unmixing import Confusion, Likelihood
from shiftspec_estimators.weighting import ImportanceWeighting


@hookimpl
def shiftspec_estimators() -> dict[str, type[Estimator]]:
    return {
        "direct": Direct,
        "doubly_robust": DoublyRobust,
        "stratified": Stratified,
        "importance_weighting": ImportanceWeighting,
        "outcome_regression": OutcomeRegression,
        "likelihood": Likelihood,
        "confusion": Confusion,
        "entropy_balancing": EntropyBalancing,
        "chain": Chain,
        "linear_program": LinearProgram,
    }
