"""Tests that need more than `make test` installs. Each file has a make target of its own."""
