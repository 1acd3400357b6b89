"""Streaming connected-component labelling of label maps, and the region properties of objects.

`objects.MapMeasurer` is the way in. It labels each frame (`components`, `components_3d`), perhaps
after a watershed (`splitting`), while the accumulators of `columns` measure the regions.
"""
