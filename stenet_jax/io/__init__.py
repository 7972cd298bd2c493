"""Reads input files into arrays, and writes arrays to image files. No module here imports JAX."""
