"""Densities on a grid."""

__all__: list[str] = []
