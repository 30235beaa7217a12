"""Learning a model from data."""

__all__: list[str] = []
