"""Quantiles for intervals. scipy is slow to import, so each waits until it is needed."""

from statistics import NormalDist


def normal(level: float) -> float:
    return NormalDist().inv_cdf(level)


def student(level: float, freedom: float) -> float:
    if freedom > 1e4:
        return normal(level)
    from scipy.special import stdtrit

    return float(stdtrit(max(freedom, 1), level))


def beta(level: float, a: float, b: float) -> float:
    if min(a, b) <= 0:
        return float(b <= 0)
    if min(a, b) > 2000:  # Cornish and Fisher's correction for skew leaves less than 1e-4 of a standard error
        total, z = a + b, normal(level)
        skew = 2 * (b - a) * (total + 1) ** 0.5 / ((total + 2) * (a * b) ** 0.5)
        return float(a / total + (z + skew * (z * z - 1) / 6) * (a * b / (total + 1)) ** 0.5 / total)
    from scipy.special import betaincinv

    return float(betaincinv(a, b, level))


def gamma(level: float, shape: float) -> float:
    if shape > 2000:  # Wilson and Hilferty
        return float(shape * (1 - 1 / (9 * shape) + normal(level) / (3 * shape**0.5)) ** 3)
    from scipy.special import gammaincinv

    return float(gammaincinv(shape, level)) if shape > 0 else 0.0


def chi_square_tail(statistic: float, freedom: float) -> float:
    from scipy.special import chdtrc

    return float(chdtrc(freedom, max(statistic, 0)))


def proportion_limits(share: float, count: float, miss: float) -> tuple[float, float]:
    """Clopper and Pearson's interval, which misses with probability at most `miss`."""
    hits = share * count
    return beta(miss / 2, hits, count - hits + 1), beta(1 - miss / 2, hits + 1, count - hits)
