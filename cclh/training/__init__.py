"""Training of the CCLH network: the optimization loop, its losses and its checkpoints."""
