"""Generalised filtering."""

__all__: list[str] = []
