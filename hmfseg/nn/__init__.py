"""Neural networks on NumPy and numba: layers, quantised inference and optimisers."""
