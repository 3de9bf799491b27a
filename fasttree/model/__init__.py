"""The fitted model: flat arrays, prediction from them, and their file."""
