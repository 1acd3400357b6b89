"""The last stage: from the posterior of blocks to the classes of pixels."""
