"""Synthetic scenes and synthetic depth."""
