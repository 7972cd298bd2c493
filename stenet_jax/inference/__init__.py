"""Prediction: the model, its pipeline, temporal smoothing, effects and pseudo-labels."""
