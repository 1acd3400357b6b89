"""The painter. `Session` is the loop, with no screen; `dock`, `layers` and `window` need napari."""
