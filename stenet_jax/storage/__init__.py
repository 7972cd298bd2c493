"""Reads and writes checkpoints and saved models."""
