"""Random streams keyed by (seed, purpose, epoch), and digests of content.

No stream has state that outlives an epoch. So a resumed run needs no saved generator, and turning one regularizer on
moves nobody else's draws.
"""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import torch


def digest(*parts: object) -> str:
    """A hex digest of plain values and NumPy arrays that is the same in every process."""
    hasher = hashlib.sha256()
    for part in parts:
        if hasattr(part, "tobytes") and hasattr(part, "shape"):
            hasher.update(repr(part.shape).encode() + hashlib.sha256(part.tobytes()).digest())
        else:
            hasher.update(repr(part).encode(errors="backslashreplace") + b"\0")
    return hasher.hexdigest()[:32]


def key(seed: int, purpose: str, epoch: int = 0) -> int:
    return int(digest(seed, purpose, epoch)[:15], 16)


def stream(seed: int, purpose: str, epoch: int = 0) -> np.random.Generator:
    import numpy as np

    return np.random.default_rng(key(seed, purpose, epoch))


class RandomStreams:
    """One run's random streams for the current epoch, one for each purpose."""

    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self.seed, self.device = seed, device
        self.start(0)

    def __deepcopy__(self, memo: object) -> RandomStreams:
        return self  # a copy of a network still belongs to the same run

    def start(self, epoch: int) -> None:
        self.epoch = epoch
        self._streams: dict[str, np.random.Generator] = {}
        self._generators: dict[str, torch.Generator] = {}

    def host(self, purpose: str) -> np.random.Generator:
        """For a few numbers an example. These draws are the same on every device."""
        if purpose not in self._streams:
            self._streams[purpose] = stream(self.seed, purpose, self.epoch)
        return self._streams[purpose]

    def generator(self, purpose: str) -> torch.Generator:
        """For draws as large as the data, which are made where the data is."""
        if purpose not in self._generators:
            import torch

            self._generators[purpose] = torch.Generator(self.device).manual_seed(key(self.seed, purpose, self.epoch))
        return self._generators[purpose]

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        import torch

        return torch.from_numpy(values.astype("float32")).to(self.device, non_blocking=True)

    def uniform(self, purpose: str, low: float, high: float, *shape: int) -> torch.Tensor:
        return self.tensor(self.host(purpose).uniform(low, high, shape))

    def chance(self, purpose: str, probability: float, count: int) -> torch.Tensor:
        return self.uniform(purpose, 0, 1, count) < probability
