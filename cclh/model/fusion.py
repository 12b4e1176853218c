"""Cross-modal attention, which merges a vertex's per-modality states into one."""

import torch
from torch import Tensor, nn


class ModalityFusion(nn.Module):
    """An attention-weighted sum over the modalities D: equations 5 to 7 of CCLH.

        H = sum over D of softmax(sigmoid(W_a h_D)) h_D

    Departure from the paper: a modality that is not present gets weight 0. The sigmoid bounds each
    of three weights to [0.16, 0.58], so a modality that was not collected would dilute the others.
    The paper preset marks every modality as present.

    Shapes:
        states: [V, modalities, hidden_size]
        is_present: [V, modalities]
        output: [V, hidden_size]
    """

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.attention = nn.Linear(hidden_size, 1, bias=False)

    def forward(self, states: Tensor, is_present: Tensor) -> Tensor:
        weight = torch.sigmoid(self.attention(states)).exp() * is_present.unsqueeze(-1)
        fused: Tensor = (weight * states).sum(dim=1) / weight.sum(dim=1).clamp(min=1)
        return fused
