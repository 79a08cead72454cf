"""Random streams keyed by (seed, purpose, epoch), and digests of content.

No stream has state that outlives an epoch. So a resumed run needs no saved generator, and turning one regularizer on
does not change the random numbers of any other.
"""

from __future__ import annotations

import hashlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    import torch


def digest(*parts: object) -> str:
    """Return a hex digest of plain values and NumPy arrays that is the same in every process."""
    hasher = hashlib.sha256()
    for part in parts:
        if hasattr(part, "tobytes") and hasattr(part, "shape"):
            hasher.update(repr(part.shape).encode() + hashlib.sha256(part.tobytes()).digest())
        else:
            hasher.update(repr(part).encode(errors="backslashreplace") + b"\0")
    return hasher.hexdigest()[:32]


def key(seed: int, purpose: str, epoch: int = 0) -> int:
    """Return the integer that seeds the stream for one purpose in one epoch."""
    return int(digest(seed, purpose, epoch)[:15], 16)


def stream(seed: int, purpose: str, epoch: int = 0) -> np.random.Generator:
    import numpy as np

    return np.random.default_rng(key(seed, purpose, epoch))


def to_device(values: np.ndarray, device: torch.device | str) -> torch.Tensor:
    """Return an array as a tensor on the device.

    Only a copy from pinned memory to CUDA may go on in the background. On Apple's GPUs, such a copy can read a
    temporary array after it has been freed.
    """
    import torch

    tensor = torch.from_numpy(values)
    if str(device).startswith("cuda"):
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class RandomStreams:
    """One run's random streams for the current epoch, one for each purpose."""

    def __init__(self, seed: int, device: torch.device | str = "cpu") -> None:
        self.seed, self.device = seed, device
        self.start_epoch(0)

    def __deepcopy__(self, memo: object) -> RandomStreams:
        return self  # a copy of a network still belongs to the same run

    def start_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self._streams: dict[str, np.random.Generator] = {}
        self._generators: dict[tuple[str, str], torch.Generator] = {}

    def host(self, purpose: str) -> np.random.Generator:
        """Return a NumPy generator, for a few numbers per example. Its numbers are the same whatever the device."""
        if purpose not in self._streams:
            self._streams[purpose] = stream(self.seed, purpose, self.epoch)
        return self._streams[purpose]

    def generator(self, purpose: str, device: str | None = None) -> torch.Generator:
        """Return a torch generator, for as many numbers as the data has. By default it is on the run's device."""
        device = device or str(self.device)
        if (purpose, device) not in self._generators:
            import torch

            self._generators[purpose, device] = torch.Generator(device).manual_seed(key(self.seed, purpose, self.epoch))
        return self._generators[purpose, device]

    def fill_with_bits(self, purpose: str, words: torch.Tensor) -> torch.Tensor:
        """Fill an int64 tensor with random bits, and return it."""
        if words.is_mps:  # it cannot draw from the full range of int64
            return words.copy_(words.cpu().random_(-(2**63), None, generator=self.generator(purpose, "cpu")))
        return words.random_(-(2**63), None, generator=self.generator(purpose))

    def tensor(self, values: np.ndarray) -> torch.Tensor:
        """Return an array as a float32 tensor on the run's device."""
        return to_device(values.astype("float32"), self.device)

    def uniform(self, purpose: str, low: float, high: float, *shape: int) -> torch.Tensor:
        return self.tensor(self.host(purpose).uniform(low, high, shape))

    def chance(self, purpose: str, probability: float, count: int) -> torch.Tensor:
        """Return `count` booleans, each true with the given probability."""
        return self.uniform(purpose, 0, 1, count) < probability
