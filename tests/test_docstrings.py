"""Every public function and method is documented in full, has hints that resolve, and an example that runs."""

import doctest
import inspect
import re
import typing

import pandas as pd
import pytest
from scratch_checkout import scratch_checkout

import clogit

pytestmark = pytest.mark.manual

EXPORTS = [getattr(clogit, name) for name in [*dir(clogit), "ConditionalLogit"]]
EXPORTS += [getattr(clogit.choice, name) for name in clogit.choice.__all__]
FUNCTIONS = [
    *filter(inspect.isfunction, EXPORTS),
    *(getattr(clogit.simulate, n) for n in ("paper", "matched_sets", "panel")),
    *(getattr(clogit.datasets, n) for n in clogit.datasets.__all__),
]


def is_our_method(member):
    """One that only adapts a method of pandas takes pandas' arguments, and is documented there."""
    if not inspect.isfunction(member) or not member.__module__.startswith("clogit"):
        return False
    is_public = member.__name__ == "__call__" or not member.__name__.startswith("_")
    return is_public and not (member.__doc__ or "").startswith("As in pandas")


# A method that a subclass inherits goes with the first class that has it.
METHODS = {
    method: owner
    for owner in sorted(filter(inspect.isclass, EXPORTS), key=lambda each: -len(each.__mro__))
    for _, method in inspect.getmembers(owner, is_our_method)
}
every_callable = pytest.mark.parametrize("function", [*FUNCTIONS, *METHODS], ids=lambda each: each.__qualname__)


@every_callable
def test_the_docstring_and_hints_are_whole(function):
    text, hints = inspect.getdoc(function), typing.get_type_hints(function)
    arguments = [name for name in inspect.signature(function).parameters if name != "self"]
    described = re.search(r"^Args:\n((?: .*\n)+)|\Z", text, re.MULTILINE)[1] or ""
    assert re.findall(r"^    (\w+): ", described, re.MULTILINE) == arguments
    assert set(hints) == {*arguments, "return"}
    assert ("\nReturns:\n" in text) == (hints["return"] is not type(None))
    assert "\nExamples:\n    >>> " in text
    assert function in METHODS or function.__module__ == "clogit.datasets" or "\nReferences:\n" in text


@every_callable
def test_the_example_runs(function, tmp_path):
    text = "\n\n".join(inspect.getdoc(each) for each in (METHODS.get(function), function) if each)
    example = doctest.DocTestParser().get_doctest(text, {"clogit": clogit, "pd": pd}, function.__qualname__, None, 0)
    with scratch_checkout(tmp_path):
        assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("name", ["FitResult", "ExactResult", "PenalizedPath", "ScanResult", "ReplicationPath"])
def test_results_share_their_verbs(name, tmp_path):
    namespace = {"clogit": clogit}
    with scratch_checkout(tmp_path):
        for example in doctest.DocTestParser().get_examples(inspect.getdoc(getattr(clogit, name))):
            exec(example.source, namespace)
    (result,) = (each for each in namespace.values() if isinstance(each, getattr(clogit, name)))
    shared = result.summary(), result.tidy(), result.to_dict(), result.account
    assert list(map(isinstance, shared, (clogit.Summary, pd.DataFrame, dict, clogit.Account))) == [True] * 4
    assert all(isinstance(note, str) for note in result.notes)
