"""The columns of `--shape`, which need a whole object. `columns.ShapeMeasurer` is the way in.

An object is held as its runs and as one bit for each pixel of its box (`bitmaps`), so that one
as large as its map still fits in memory. A flat object is a volume of one plane.
"""
