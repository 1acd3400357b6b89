"""Learning objects: depth bands as the labels of the U-Net, and the settings of the decoder."""
