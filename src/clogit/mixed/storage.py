"""A mixed fit's population and posteriors as plain JSON values, and back. It is part of the format of saved fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clogit.arrays import Ints
from clogit.inference.storage import State, labels_from, labels_state, numbers
from clogit.mixed.deferred import Deferred, DeferredLimits
from clogit.mixed.population import Population, Posteriors
from clogit.mixed.quadrature import MOST_NODES
from clogit.mixed.random import Estimation, LogLikelihood, RandomCoefficients
from clogit.mixed.shapes import Shapes


def random_state(random: RandomCoefficients) -> dict[str, Any]:
    posteriors, estimation = random.posteriors, random.estimation
    random.limits.at(0.05)
    return {
        "groups": labels_state(random.groups),
        "blocks": random.blocks,
        "population": random.population._asdict(),
        "posteriors": {
            "mean": posteriors.mean,
            "sd": posteriors.sd,
            "points": posteriors.points,
            **posteriors.shapes._asdict(),
        },
        "profile_limits": list(random.limits.known.items()),
        "estimation": {**estimation._asdict(), "loglik": estimation.loglik.value._asdict()},
    }


def _places(stored: Any, count: int, *shape: int) -> Ints:
    places = numbers(stored, *shape)
    if ((places < 0) | (places >= count)).any():
        raise ValueError(f"a position is not among the {count} that the model has")
    return places.astype(np.int64)


def random_from(state: State, names: Sequence[str]) -> RandomCoefficients:
    groups, own = labels_from(state["groups"]), state["population"]
    columns, signs = _places(own["columns"], len(names), -1), numbers(own["signs"], -1)
    free, q, count = _places(own["free"], len(columns) + 1, -1, 2), len(signs), len(groups)
    population = Population(
        columns, signs, free, numbers(own["parameters"], len(free)), numbers(own["covariance"], len(free), len(free))
    )
    own = state["posteriors"]
    shapes = Shapes(
        numbers(own["centre"], count, q),
        numbers(own["root"], count, q, q),
        numbers(own["skew"], count, q * (q + 1) * (q + 2) // 6),
        numbers(own["tails"], count, q),
    )
    posteriors = Posteriors(
        numbers(own["mean"], count, q), numbers(own["sd"], count, q), shapes, int(_places(own["points"], MOST_NODES))
    )
    limits = DeferredLimits(None, {float(alpha): numbers(each, -1, 2) for alpha, each in state["profile_limits"]})
    loglik = LogLikelihood(**state["estimation"]["loglik"])
    estimation = Estimation(**{**state["estimation"], "loglik": Deferred(lambda: loglik)})
    blocks = [_places(block, q, -1).tolist() for block in state["blocks"]]
    return RandomCoefficients(names, groups, blocks, population, Deferred(lambda: posteriors), limits, estimation)
