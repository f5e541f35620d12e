"""A fit's classes as plain JSON values, and back. It is part of the format of saved fits."""

from __future__ import annotations

from typing import Any

import numpy as np

from clogit.formula.design import Design
from clogit.inference.storage import State, labels_from, labels_state, numbers, parameters_state, places, variance_from
from clogit.latent.classes import LatentClasses
from clogit.latent.population import Population
from clogit.latent.search import Search
from clogit.solve.solution import Coefficients


def classes_state(classes: LatentClasses) -> dict[str, Any]:
    population = classes.population
    return {
        "count": len(classes),
        "population": population._asdict() | {"variance": parameters_state(population.variance)},
        "groups": labels_state(classes.groups),
        "posteriors": classes.posteriors,
        "entropy": classes.entropy,
        "starts": classes.starts,
        "hits": classes.hits,
    }


def classes_from(state: State, design: Design, shared: Coefficients) -> LatentClasses:
    own, count, groups = state["population"], int(state["count"]), labels_from(state["groups"])
    columns, traits = (
        places(own["columns"], len(design.names), -1),
        1 + len(design.membership.names if design.membership else ()),
    )
    size = count * (len(columns) + traits + 1) - traits
    population = Population(
        columns,
        int(places(own["varying"], len(columns) + 1)),
        numbers(own["is_aliased"], traits) > 0,
        numbers(own["parameters"], size),
        numbers(own["limits"], size),
        variance_from(own["variance"], size, {}),
    )
    if population.variance.basis is None or not np.isfinite(population.parameters).all():
        raise ValueError("the classes lack a value or its variance")
    posteriors, search = (
        numbers(state["posteriors"], len(groups), count),
        Search(int(state["starts"]), int(state["hits"])),
    )
    return LatentClasses(design, shared, population, groups, posteriors, numbers(state["entropy"]).item(), search)
