"""What the pipelines share for training and evaluation: the torch loop, scores and figures."""
