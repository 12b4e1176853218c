"""Training and evaluation of the streaming detectors."""
