"""A backward pass by hand: undo the forward pass one line at a time, last line first."""

import numpy as np


class Dense:
    """An affine map and a tanh. `d_z` stands for the gradient of the loss for `z`, and has its shape."""

    def __init__(self, width: int) -> None:
        self.weight = np.random.randn(width, width) / np.sqrt(width)
        self.bias = np.zeros(width)

    def forward(self, x: np.ndarray) -> np.ndarray:  # (rows, width) -> (rows, width)
        z = x @ self.weight + self.bias
        self.x, self.y = x, np.tanh(z)
        return self.y

    def backward(self, d_y: np.ndarray) -> np.ndarray:  # (rows, width) -> (rows, width)
        d_z = d_y * (1 - self.y**2)
        self.d_bias = d_z.sum(axis=0)  # every row used it
        self.d_weight = self.x.T @ d_z
        return d_z @ self.weight.T
