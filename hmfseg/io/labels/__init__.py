"""Reading masks and legends, and pairing them with images."""
