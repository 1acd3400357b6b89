"""The first stage: from pixels to the features of blocks."""
