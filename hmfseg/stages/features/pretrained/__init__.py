"""The tokens of a frozen vision transformer, beside the pyramid. Only `backbone` needs torch."""
