"""Training. Only `loop` needs TensorFlow, for the input pipeline; the losses and the training step do not."""
