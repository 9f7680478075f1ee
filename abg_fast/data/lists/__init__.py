"""Finding the videos and their labels, in a list or in folders."""
