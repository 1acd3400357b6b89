"""Continuing from a model, which teaches wherever the new labels are silent."""
