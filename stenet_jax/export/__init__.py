"""Single-file model exports that run without this package."""
