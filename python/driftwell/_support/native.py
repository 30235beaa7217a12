"""Loads the extension module for the widest instruction set that this CPU and this build share."""

import functools
import importlib
import importlib.util
import os
from typing import TYPE_CHECKING, Any

from .compiler import compiled

_SETS = ("baseline", "avx2", "avx512")


def available_sets() -> list[str]:
    supported = _SETS[: importlib.import_module("driftwell._cpu").level + 1]
    return [name for name in supported if importlib.util.find_spec(f"driftwell._core_{name}")]


def _chosen_set() -> str:
    available = available_sets()
    chosen = os.environ.get("DRIFTWELL_ISA") or (available[-1] if available else "baseline")
    if chosen not in available:
        raise ImportError(
            f"The instruction set {chosen!r} is not among those that this CPU and this build share: {available}. "
            "Unset DRIFTWELL_ISA, or reinstall driftwell with all its sets."
        )
    return chosen


_isa = _chosen_set()
if TYPE_CHECKING:
    from .. import _core as core
else:
    core = importlib.import_module(f"driftwell._core_{_isa}")


def _native_policy() -> str:
    given = os.environ.get("DRIFTWELL_NATIVE") or "auto"
    if (policy := {"0": "off", "1": "auto"}.get(given, given)) not in ("off", "auto", "always"):
        raise ImportError(f'DRIFTWELL_NATIVE is {given!r}. Set it to "off", "auto" or "always", or unset it.')
    return policy


core.set_compiler(functools.partial(compiled, _isa))
core.set_native_policy(_native_policy())


def build_info() -> dict[str, Any]:
    """The instruction set in use (`"isa"`), the others that could be, and the versions of what was compiled in."""
    return {
        "version": core.version,
        "isa": _isa,
        "available": available_sets(),
        "lanes": core.lanes,
        "eigen": core.eigen_version,
        "xsimd": core.xsimd_version,
    }
