"""Training ablations: each variant of a config is trained with each seed, evaluated and compared."""
