"""Packages that only some calls need."""

import importlib
from typing import Any


def require(package: str, purpose: str) -> Any:
    """Imports an optional package, or says what needs it and how to get it."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{purpose} needs {package}. Run: pip install {package}", name=package) from error
