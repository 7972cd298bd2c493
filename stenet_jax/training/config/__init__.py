"""The config schema, and the loader of config files and overrides."""
