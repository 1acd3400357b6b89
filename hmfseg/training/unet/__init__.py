"""Fitting the convolutional network, to masks or to a teacher's labels."""
