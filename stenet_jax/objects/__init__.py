"""Splits a saliency map into objects, and locates them in 3D. It does not import JAX."""
