"""The named metrics of a candidate's trials."""

from collections import defaultdict
from collections.abc import Iterable
from math import isfinite
from statistics import mean

from ..store import TrialResult


def metric_values(results: Iterable[TrialResult]) -> dict[str, list[float]]:
    """By name. An error, or a trial whose case lacks the metric, adds no value, and so no zero."""
    values = defaultdict(list)
    for result in results:
        if result.status != "error":
            for name, value in result.metrics.items():
                if isfinite(value):
                    values[name].append(value)
    return dict(sorted(values.items()))


def metric_means(results: Iterable[TrialResult]) -> dict[str, float]:
    return {name: float(mean(values)) for name, values in metric_values(results).items()}
