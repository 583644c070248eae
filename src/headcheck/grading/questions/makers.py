"""The functions that a stored call uses to make its inputs. Both sides get the same numbers from them."""

from __future__ import annotations

import copy
import math
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from headcheck.grading.questions.likeness import snapshot
from headcheck.harness.text.names import matches
from headcheck.harness.weights import walk


class Makers:
    """`seed` fixes the inputs, and `luck` what the code itself draws. With `learning`, inputs take gradients."""

    def __init__(self, seed: int, luck: int = 0, learning: bool = False) -> None:
        self._generator, self._luck, self._learning = np.random.RandomState(seed), luck, learning
        self.made: list[tuple[Any, np.ndarray | None]] = []  # each with its numbers at the start

    def names(self) -> dict[str, Any]:
        public = {name: getattr(self, name) for name in vars(Makers) if name[0] != "_" and name != "names"}
        return public | {"torch": torch, "nn": torch.nn, "np": np, "inf": math.inf}

    def _keep(self, array: Any) -> Any:
        self.made.append((array, snapshot(array)))
        return array

    def _noise(self, shape: tuple[int, ...], scale: float = 1.0) -> torch.Tensor:
        return torch.tensor(scale * self._generator.standard_normal(shape), dtype=torch.float32)

    def randn(self, *shape: int, scale: float = 1.0) -> Any:
        return self._keep(self._noise(shape, scale).requires_grad_(self._learning))

    def probabilities(self, *shape: int) -> Any:
        return self._keep(self._noise(shape).softmax(-1))

    def tokens(self, *shape: int, below: int) -> Any:
        return self._keep(torch.tensor(self._generator.randint(below, size=shape), dtype=torch.long))

    def mask(self, *shape: int, keep: Any = True, hide: Any = False) -> Any:
        """Each row keeps its first keys, and at least one."""
        lengths = torch.tensor(self._generator.randint(1, max(shape[-1], 2), size=(*shape[:-1], 1)))
        return self._keep(torch.where(torch.arange(shape[-1]) < lengths, keep, hide))

    def tensor(self, data: Any, dtype: str | None = None) -> Any:
        return self._keep(torch.tensor(data, dtype=getattr(torch, dtype) if dtype else None))

    def array(self, data: Any) -> Any:
        """The same for NumPy, in float64."""
        self.made = [pair for pair in self.made if pair[0] is not data]
        numbers = np.array(data.detach().numpy() if isinstance(data, torch.Tensor) else data)
        return self._keep(numbers.astype(float) if numbers.dtype.kind == "f" else numbers)

    def parameters(self, *shapes: tuple[int, ...]) -> list[torch.nn.Parameter]:
        """Weights that have gradients."""
        made = [self._keep(torch.nn.Parameter(self._noise(shape))) for shape in shapes]
        self.new_gradients()
        return made

    def new_gradients(self) -> None:
        for array, _ in self.made:
            if isinstance(array, torch.nn.Parameter):
                array.grad = self._noise(tuple(array.shape))

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self._luck)

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self._luck)

    def config(self, base: Any = None, /, **values: Any) -> Any:
        """A copy of a config with other values, or a new one."""
        made = SimpleNamespace() if base is None else copy.copy(base)
        vars(made).update(values)
        return made

    def inputs(self) -> list[Any]:
        """All that was made so far, for code that works in place."""
        return [array for array, _ in self.made]

    def gradients(self, layer: Any = None) -> list[Any]:
        """Those that a layer keeps, under whatever names; or those of the inputs."""
        if layer is None:
            return [getattr(array, "grad", None) for array, _ in self.made]
        kept = [
            numbers
            for path, member, _ in walk(layer)
            if any(matches(r"d(w|b|g|e).{0,9}|.*grad.*", str(key)) for key in path)
            if (numbers := snapshot(member)) is not None
        ]
        return sorted(kept, key=lambda numbers: (numbers.shape, float(np.abs(numbers).sum())))
