"""Ensembles of sample paths."""

from .simulate import simulate

__all__ = ["simulate"]
