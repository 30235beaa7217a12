"""Generalised coordinates of motion."""
