"""Each metric's true value in a large population, from scikit-learn and plain formulas, not from
shiftspec.
"""

import numpy as np
from scipy.special import logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression


def _ece(correct, stated, weight):
    bins = np.minimum((stated * 10).astype(int), 9)
    return np.abs(np.bincount(bins, weight * (correct - stated))).sum() / weight.sum()


def binary(y, score, weight, threshold):
    called = score >= threshold
    tn, fp, fn, tp = np.bincount(2 * y + called, weight, 4) / weight.sum()
    slope = (
        LogisticRegression(C=1e9, tol=1e-9).fit(logit(score)[:, None], y, sample_weight=weight).coef_[0, 0]
    )
    false_rate, true_rate, _ = metrics.roc_curve(y, score, sample_weight=weight, drop_intermediate=False)
    return {
        "prevalence": tp + fn,
        "accuracy": metrics.accuracy_score(y, called, sample_weight=weight),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, called, sample_weight=weight),
        "sensitivity": metrics.recall_score(y, called, sample_weight=weight),
        "specificity": tn / (tn + fp),
        "ppv": metrics.precision_score(y, called, sample_weight=weight),
        "npv": tn / (tn + fn),
        "f1": metrics.f1_score(y, called, sample_weight=weight),
        "auroc": metrics.roc_auc_score(y, score, sample_weight=weight),
        "average_precision": metrics.average_precision_score(y, score, sample_weight=weight),
        "brier": metrics.brier_score_loss(y, score, sample_weight=weight),
        "log_loss": metrics.log_loss(y, score, sample_weight=weight),
        "net_benefit": tp - fp * threshold / (1 - threshold),
        "observed_expected": (tp + fn) / np.average(score, weights=weight),
        "calibration_slope": slope,
        "ece": _ece(y, score, weight),
        "sensitivity(specificity = 0.8)": true_rate[false_rate <= 0.2 + 1e-12].max(),
    }


def many_classes(y, chances, weight):
    called, classes = chances.argmax(axis=1), np.arange(chances.shape[1])
    return {
        "accuracy": metrics.accuracy_score(y, called, sample_weight=weight),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, called, sample_weight=weight),
        "f1": metrics.f1_score(y, called, average="macro", sample_weight=weight),
        "auroc": np.mean(
            [metrics.roc_auc_score(y == k, chances[:, k], sample_weight=weight) for k in classes]
        ),
        "brier": np.average(((chances - (y[:, None] == classes)) ** 2).sum(axis=1), weights=weight),
        "log_loss": metrics.log_loss(y, chances, sample_weight=weight),
        "ece": _ece(called == y, chances.max(axis=1), weight),
        "accuracy(top = 2)": metrics.top_k_accuracy_score(y, chances, k=2, sample_weight=weight),
        "ppv(class = 1)": metrics.precision_score(y == 1, called == 1, sample_weight=weight),
        "prevalence(class = 2)": np.average(y == 2, weights=weight),
    }


def real(y, prediction, weight):
    return {
        "mse": metrics.mean_squared_error(y, prediction, sample_weight=weight),
        "rmse": metrics.root_mean_squared_error(y, prediction, sample_weight=weight),
        "mae": metrics.mean_absolute_error(y, prediction, sample_weight=weight),
        "bias": np.average(prediction - y, weights=weight),
        "r2": metrics.r2_score(y, prediction, sample_weight=weight),
    }
