"""Adding a pretrained network's opinion to a fit of the default model."""
