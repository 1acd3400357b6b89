"""The model from strokes: an ensemble of perceptrons, a field and a pixel classifier."""
