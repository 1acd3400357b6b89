"""The four stages of a segmenter: features, an emission, a prior and a refiner."""
