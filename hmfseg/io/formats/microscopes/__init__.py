"""The formats of microscopes, read through the libraries of the extra `microscopy`."""
