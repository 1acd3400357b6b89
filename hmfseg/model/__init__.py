"""The model: segmenting, scoring and the model file."""
