"""The Kushner-Stratonovich equation on a grid."""

__all__: list[str] = []
