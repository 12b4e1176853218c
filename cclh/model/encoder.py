"""The temporal encoder of one modality."""

import torch
from torch import Tensor, nn


class TemporalEncoder(nn.Module):
    """A GRU over each vertex's time windows: equations 1 to 4 of CCLH. Returns the last state.

        r_t = sigmoid(W_r x_t + U_r h_(t-1))
        z_t = sigmoid(W_z x_t + U_z h_(t-1))
        n_t = tanh(W_n x_t + r_t * U_n h_(t-1))
        h_t = (1 - z_t) * n_t + z_t * h_(t-1)

    Departures from the paper:

    - The reset gate of equation 3 is applied after the recurrent weights, not before, as in every
      GRU that runs on cuDNN.
    - If `summary_width` > 0 (the default preset), an MLP of a summary of the whole failure period
      is added. The summary holds statistics that cannot be computed from one window.

    Shapes:
        sequence: [V, windows, input_width], padded at the end
        summary: [V, summary_width]
        lengths: [V], the number of windows before padding
        output: [V, hidden_size]
    """

    def __init__(
        self, input_width: int, summary_width: int, hidden_size: int, layer_count: int
    ) -> None:
        super().__init__()
        self.gru = nn.GRU(input_width, hidden_size, layer_count, batch_first=True)
        self.summarise = (
            nn.Sequential(
                nn.Linear(summary_width, 2 * hidden_size),
                nn.GELU(),
                nn.Linear(2 * hidden_size, hidden_size),
            )
            if summary_width
            else None
        )

    def forward(self, sequence: Tensor, summary: Tensor, lengths: Tensor) -> Tensor:
        states, _ = self.gru(sequence)
        last_state: Tensor = states[torch.arange(len(lengths), device=lengths.device), lengths - 1]
        return last_state if self.summarise is None else last_state + self.summarise(summary)
