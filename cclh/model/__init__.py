"""The CCLH network and its file format.

Equation, table and section numbers in this package refer to the CCLH paper.
Tensor shapes use V for the number of vertices in a batch.

Importing `Model` or `load_model` does not import torch. Loading a model does.
"""

import warnings

# torch-geometric calls torch.jit.script when it is imported. Users cannot act on the warning.
warnings.filterwarnings("ignore", "`torch.jit.script` is not supported", FutureWarning)
