"""Reading images: a header and windows of pixels, from any file or array."""
