"""From a sample with random terms to its groups' likelihoods. The fit without them settles rank and separation."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clogit.arrays import Bools, Codes, Floats, Ints
from clogit.engine.problem import Problem
from clogit.errors import ConvergenceError, DataError
from clogit.formula.design import Design
from clogit.groups.labels import fitted_groups
from clogit.groups.likelihoods import GroupLikelihoods
from clogit.inference.estimates import Estimates, estimate_sample
from clogit.inference.group_sandwich import GroupSampling, group_sampling
from clogit.messages import counted, listed
from clogit.sample.options import Options
from clogit.sample.sample import Sample
from clogit.solve.solution import Coefficients, Solution


class GroupStudy(NamedTuple):
    """A study, ready to be fitted group by group.

    Attributes:
        plain: The fit without random terms.
        solution: Its solution.
        problem: The rows of the likelihood, less any that the fixed terms predict perfectly.
        columns: The design's random columns, and then the other identified ones.
        groups: The labels of the groups with an informative stratum.
        of_stratum: (the sample's strata,) each stratum's place among those groups, or -1.
        likelihoods: Those groups' likelihoods, in those `columns`.
        notes: The fit's notes so far.
        sampling: The groups' weights and clusters. The `likelihoods` are without those weights.
    """

    plain: Estimates
    solution: Solution
    problem: Problem
    columns: Ints
    groups: pd.Index[Any]
    of_stratum: Codes
    likelihoods: GroupLikelihoods
    notes: list[str]
    sampling: GroupSampling


def bracket_columns(design: Design) -> list[list[int]]:
    """The design's columns in each random bracket."""
    return [[j for term in bracket.terms for j in design.terms[":".join(term)]] for bracket in design.model.random]


def group_study(sample: Sample, random: list[int], has_sign: Bools, *, is_free: bool = False) -> GroupStudy:
    """`has_sign` marks the `random` columns whose coefficients have one sign, and so must have no aliases.

    With `is_free` the random coefficients have no set distribution, so one that the others explain can be left out.
    """
    groups, of_stratum = fitted_groups(sample, sample.problem.strata.informative)
    plain, solution = estimate_sample(replace(sample, clusters=None))
    notes = list(plain.facts.notes)
    spare = _explained_by_others(solution.coefficients, random) if is_free else set()
    signs = {j: bool(sign) for j, sign in zip(random, has_sign, strict=True) if j not in spare}
    columns = _estimable_columns(solution, sample.design, signs)
    problem, by_copy = sample.problem.expanded()[0], solution.packed.by_packed_stratum
    if solution.perfect_copies is not None:  # those rows are certain whatever a group's coefficients are
        problem = problem.without_rows(solution.perfect_copies)
        strata = np.arange(len(of_stratum))
        informative = np.isin(strata, by_copy(strata)[problem.strata.informative])
        before, (groups, of_stratum) = len(groups), fitted_groups(sample, informative)
        if lost := before - len(groups):
            notes.append(
                f"The fixed terms predict all of {counted(lost, 'group')} perfectly, which the groups leave out."
            )
    sampling = group_sampling(sample, of_stratum, len(groups))
    if sample.options.survey is not None:  # a weight multiplies the logarithm of the integral, not the integrand's
        problem = replace(problem, stratum_weights=None)
    likelihoods = GroupLikelihoods(problem.only(columns), by_copy(of_stratum), len(groups), sample.options.thread_count)
    return GroupStudy(plain, solution, problem, columns, groups, of_stratum, likelihoods, notes, sampling)


class NewGroups(NamedTuple):
    """Groups that a fit has not seen.

    Attributes:
        groups: (groups,) their codes, as they were given.
        likelihoods: Theirs, without the sampling weights.
        weights: (groups,) the multipliers of their log-likelihoods.
    """

    groups: Codes
    likelihoods: GroupLikelihoods
    weights: Floats


def new_groups(problem: Problem, groups: Codes, options: Options) -> NewGroups | None:
    """Those with an informative stratum, if any has one. `groups` has each stratum's."""
    if not (informative := problem.strata.informative).any():
        return None
    place = np.full(len(groups), -1, np.int32)
    codes, place[informative] = np.unique(groups[informative], return_inverse=True)
    weights = np.ones(len(codes))
    if options.survey is not None and problem.stratum_weights is not None:
        weights[place[informative]] = problem.stratum_weights[informative]
        problem = replace(problem, stratum_weights=None)
    return NewGroups(codes, GroupLikelihoods(problem, place, len(codes), options.thread_count), weights)


def pearson_statistic(problem: Problem, expected: Floats, weights: Floats) -> float:
    """Pearson's chi-square of the informative rows' counts, with a weight for each stratum."""
    rows = problem.strata.informative_rows()
    squares = (problem.response.y[rows] - expected[rows]) ** 2 / np.maximum(expected[rows], np.finfo(float).tiny)
    return float(weights[problem.strata.of_row[rows]] @ squares)


def _explained_by_others(coefficients: Coefficients, random: list[int]) -> set[int]:
    """The random columns that are combinations of other random columns alone, as an opt-out's levels are."""
    involved = (np.flatnonzero(alias).tolist() for alias in coefficients.aliases.T)
    return {each[-1] for each in involved if len(each) > 1 and set(each) <= set(random)}


def _estimable_columns(plain: Solution, design: Design, random: dict[int, bool]) -> Ints:
    """The random columns, each of which must have a finite mean, and then the other identified ones.

    `random` tells of each whether its coefficient has one sign.
    """
    coefficients = plain.coefficients
    for j, sign in random.items():
        name, aliases = design.names[j], coefficients.aliases[:, coefficients.aliases[j] != 0]
        if j in coefficients.aliased or (sign and aliases.size):
            if others := [design.names[k] for k in np.flatnonzero(aliases[:, 0]) if k != j]:
                raise DataError(
                    f"Within strata the random term {name} is collinear with {listed(others)}. Drop one. If they mark "
                    "an opt-out, give it a level of its own in only one attribute, and put that one in the bracket."
                )
            raise DataError(
                f"The random term {name} is constant within every informative stratum, so it cancels, and so does its "
                "variation. Leave it out, or interact it with a term that varies within strata."
            )
        if coefficients.status[j] != "finite":
            raise ConvergenceError(
                f"Separation: the random term {name} helps to predict the outcome perfectly in every group, so its "
                "mean is not finite and its variation cannot be estimated. Make it a fixed term."
            )
    assert plain.finite is not None
    return np.array([*random, *(j for j in plain.finite.kept.tolist() if j not in random)], np.int64)
