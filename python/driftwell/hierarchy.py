"""Stacks models into a hierarchy."""

__all__: list[str] = []
