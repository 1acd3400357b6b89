"""Writing maps: labels, probabilities, confidence, overlays and states."""
