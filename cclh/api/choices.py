"""The choices of training and evaluation. Imports no library, so that the CLI starts quickly."""

from typing import Literal

# The architecture and inputs of a model: cclh's, or those of the CCLH paper.
Preset = Literal["default", "paper"]

# A component that training omits. The first five are the ablations CH, DH, LH, HG and HE of the
# CCLH paper's table II, and `events` is the events modality. Its ablation TT is `theta` = 0.
Ablation = Literal["calls", "deployment", "balancing", "hyperedges", "edge-types", "events"]

# The onset that an evaluated diagnosis receives: the snapshot's, none, or a delayed one.
OnsetMode = Literal["given", "removed", "late"]

# All test cases, or one part of their split into a tuning set and a held-out set (`aside`).
Subset = Literal["all", "tuning", "aside"]
