"""Data in, arrays out."""
