"""Prints driftwell's speed beside its rivals, as Markdown: python bench/run.py [suite ...]"""

import argparse
import importlib
import os
import pkgutil
import sys
from pathlib import Path

from harness import HEADER

# One thread against one thread, and the rivals' BLAS free to pick its best kernel. This must precede NumPy's import.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
sys.path.append(str(Path(__file__).parents[1] / "examples"))


def main() -> None:
    suites = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent / "suites")])]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="*", help=f"any of {', '.join(suites)}; all by default")
    chosen = parser.parse_args().suite or suites
    if unknown := set(chosen) - set(suites):
        parser.error(f"no suite {unknown.pop()!r}; choose from {', '.join(suites)}")
    print(importlib.import_module("driftwell").build_info())
    for name in chosen:
        print(f"\n### {name}\n\n{HEADER}", flush=True)
        for row in importlib.import_module(f"suites.{name}").rows():
            print(row, flush=True)


if __name__ == "__main__":
    main()
