"""The data handling and the training loop that the examples share."""
