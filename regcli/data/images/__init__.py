"""Image sources: finding the files and their labels, decoding them, and caching the pixels."""
