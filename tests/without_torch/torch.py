"""Hides PyTorch from the training processes of the tests: tensorboardX would spend seconds importing it."""

raise ModuleNotFoundError("No module named 'torch'", name="torch")
