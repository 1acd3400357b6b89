"""The public library: a typed layer over the same code that the commands run."""
