"""The second stage: what the features of a block say about its state."""
