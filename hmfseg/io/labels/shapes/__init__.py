"""Shapes as masks: polygons, lines and strokes from GIS and annotation programs."""
