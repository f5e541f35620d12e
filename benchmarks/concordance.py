"""The cost of `concordance` and `cross_validate` on a million rows, in fits of the same rows.

python benchmarks/concordance.py [THREADS]
"""

import sys
from functools import partial

from workloads import WORKLOADS, best_time, equal, ragged

import clogit

STUDIES = {
    **{name: WORKLOADS[name] for name in ("pairs", "sets", "steps", "panel", "panel, shuffled")},
    "strata of 100": partial(equal, 10_000, 100, False),
    "strata of 1,000": partial(equal, 1_000, 1_000, False),
    "one stratum": partial(equal, 1, 1_000_000, False),
    "ragged": ragged,
}

if __name__ == "__main__":
    threads = int(sys.argv[1]) if sys.argv[1:] else None
    print("| study | fit, s | `concordance` | `cross_validate` |\n|---|--:|--:|--:|")
    for name, make in STUDIES.items():
        study = make()
        clogit.fit(study.formula, study.data).concordance()  # compiles
        seconds, fit = best_time(partial(clogit.fit, study.formula, study.data, threads=threads), 1)
        ranking = best_time(fit.concordance, 1)[0] / seconds
        folds = "" if name == "one stratum" else f"{best_time(partial(clogit.cross_validate, fit), 1)[0] / seconds:.1f}"
        print(f"| {name} | {seconds:.3f} | {ranking:.2f} | {folds} |")
