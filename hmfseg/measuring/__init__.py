"""From label maps to objects, their sizes and outlines, and estimates with intervals."""
