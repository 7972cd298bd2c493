"""Benchmarks against alternative implementations. Run each with `python -m benchmarks.<name>`."""
