"""Datasets, augmentation and the input pipeline. Only `builders` and `pipeline` import TensorFlow."""
