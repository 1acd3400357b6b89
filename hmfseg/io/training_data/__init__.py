"""Reading images and masks into a training set."""
