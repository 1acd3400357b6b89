"""Training the papers' Gaussian models by EM."""
