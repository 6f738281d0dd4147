"""The cells of a table: each is measured once, and printed over the seeds."""

from pathlib import Path

from workbench.audit import advice
from workbench.audit.steps import Step


def kept_result(folder: Path, name: str, kind: type, measure):
    path = folder / f"{name}.json"
    if not path.exists():
        print(f"Measuring {path}", flush=True)
    return Step(name, path, kind, measure, float).result()


def mean_and_change(values: list[float], undefended: list[float]) -> str:
    found = advice.outcome(values, undefended)
    error = "" if found.error is None else f" ± {found.error:.1f}"
    return f"{found.value:.1f} ({-found.drop:+.1f}{error})"
