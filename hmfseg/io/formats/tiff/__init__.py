"""TIFF, with the dialects of ImageJ, OME and the makers of microscopes."""
