"""Save a fit of each kind that has no file yet in the present format, with what it gave. From the checkout's root:

    PYTHONPATH=tests python tests/saved/make.py

Never replace a file of a released version: later releases must open it as it is.
"""

import json
from pathlib import Path

import pandas as pd
from crossed import KINDS, NEW, STUDY, TERMS

from clogit.io.export import json_ready
from clogit.io.fit_file import VERSION

FOLDER = Path(__file__).parent / f"version_{VERSION}"


def results(fit, rows):
    """What a later release must still give."""
    found = {"tidy": fit.tidy().select_dtypes("number"), "linear": fit.predict(rows, kind="linear")}
    if fit.model.supports("prediction"):
        found["expected"] = fit.predict(rows)
    if hasattr(fit, "classes"):
        found["classes"] = fit.classes.tidy().select_dtypes("number")
    return {name: values.to_numpy(float).ravel().tolist() for name, values in found.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    terms = list(TERMS.values())
    for turn, (name, kind) in enumerate(KINDS.items()):
        if not (path := FOLDER / f"{name.replace(' ', '_')}.json").exists():
            fit, rows = kind.fit(terms[turn % len(terms)].text, STUDY), NEW.head(8).round(3).to_dict("list")
            fit.save(path)
            record = json_ready({"rows": rows, "results": results(fit, pd.DataFrame(rows))})
            path.with_suffix(".results").write_text(json.dumps(record) + "\n", encoding="utf-8")
