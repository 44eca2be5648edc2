"""What the evaluator aims for. The times are those of an H100."""

from harness.results import Run, Verdict, at_most

_MOST_MS = {"small-98304": 4.5, "large-98304": 16, "ani-98304": 15, "ase-small-192": 1, "ase-large-192": 1}
_MOST_KIB_PER_ATOM = {"small-1119744": 15, "large-1119744": 36}


def verdicts(run: Run) -> list[Verdict]:
    found = []
    for result in (result for result in run.results if result.implementation == "kmlip"):
        name = result.workload
        if run.on_gpu and name in _MOST_MS:
            found.append(at_most(name, "time", _MOST_MS[name], result.median_ms, " ms"))
        if name in _MOST_KIB_PER_ATOM and result.peak_mib is not None:
            per_atom = 1024 * result.peak_mib / result.atoms
            found.append(at_most(name, "memory per atom", _MOST_KIB_PER_ATOM[name], per_atom, " KiB"))
    return found
