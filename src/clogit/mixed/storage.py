"""A mixed fit's population and posteriors as plain JSON values, and back. It is part of the format of saved fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clogit.engine.kernels.lanes import LANES
from clogit.inference.storage import State, labels_from, labels_state, numbers, parameters_state, places, variance_from
from clogit.inference.variance import Variance
from clogit.mixed.deferred import Deferred, DeferredLimits
from clogit.mixed.population import Population, Posteriors
from clogit.mixed.quadrature import MOST_NODES
from clogit.mixed.random import Estimation, LogLikelihood, RandomCoefficients
from clogit.mixed.shapes import Shapes
from clogit.mixed.variance import MixedVariance


def random_state(random: RandomCoefficients) -> dict[str, Any]:
    posteriors, estimation = random.posteriors, random.estimation
    random.limits.at(0.05)
    return {
        "groups": labels_state(random.groups),
        "blocks": random.blocks,
        "population": _population_state(random.population),
        "posteriors": {
            "mean": posteriors.mean,
            "sd": posteriors.sd,
            "points": posteriors.points,
            **posteriors.shapes._asdict(),
        },
        "profile_limits": list(random.limits.known.items()),
        "estimation": {**estimation._asdict(), "loglik": estimation.loglik.value._asdict()},
    }


def _population_state(population: Population) -> dict[str, Any]:
    state = population._asdict()
    if isinstance(variance := state.pop("variance"), MixedVariance):
        return state | {"covariance": variance.identified, "is_between_groups": variance.is_between}
    return state | {"sandwich": parameters_state(variance)}


def _variance_from(state: State, count: int, groups: int, is_correlated: bool) -> Variance:
    if "sandwich" in state:
        return variance_from(state["sandwich"], count, {})
    is_between = numbers(state["is_between_groups"], count) > 0
    return MixedVariance(numbers(state["covariance"], count, count), None, groups, is_between, is_correlated)


def _points(stored: Any) -> int:
    """A number of points, which a kernel takes eight at a time."""
    if (count := int(places(stored, MOST_NODES))) < LANES or count & (count - 1):
        raise ValueError(f"{count} points are no power of 2 from {LANES} on")
    return count


def random_from(state: State, names: Sequence[str]) -> RandomCoefficients:
    groups, own = labels_from(state["groups"]), state["population"]
    columns, signs = places(own["columns"], len(names), -1), numbers(own["signs"], -1)
    free, q, count = places(own["free"], len(columns) + 1, -1, 2), len(signs), len(groups)
    blocks = [places(block, q, -1).tolist() for block in state["blocks"]]
    variance = _variance_from(own, len(free), count, len(blocks) < q)
    population = Population(columns, signs, free, numbers(own["parameters"], len(free)), variance)
    own = state["posteriors"]
    shapes = Shapes(
        numbers(own["centre"], count, q),
        numbers(own["root"], count, q, q),
        numbers(own["skew"], count, q * (q + 1) * (q + 2) // 6),
        numbers(own["tails"], count, q),
    )
    posteriors = Posteriors(
        numbers(own["mean"], count, q), numbers(own["sd"], count, q), shapes, _points(own["points"])
    )
    limits = DeferredLimits(None, {float(alpha): numbers(each, -1, 2) for alpha, each in state["profile_limits"]})
    loglik = LogLikelihood(**state["estimation"]["loglik"])
    own = state["estimation"]
    accuracy = int(own["nodes"]), float(own["error"]), Deferred(lambda: loglik)
    estimation = Estimation(bool(own["reml"]), *accuracy, numbers(own["dispersion"]).item(), _points(own["draws"]))
    return RandomCoefficients(names, groups, blocks, population, Deferred(lambda: posteriors), limits, estimation)
