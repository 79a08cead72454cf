"""Files of tensors, with a checksum that shows any damage."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from regcli.store import atomic
from regcli.store.folder import damaged
from regcli.store.tensor_files import compute_checksum


def copy_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return copies that safetensors accepts: on the CPU, not channels-last, and sharing no memory."""
    return {name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()}


def write_tensors(file: Path, tensors: dict[str, Tensor]) -> None:
    # The checksum is the only metadata, because several keys would be stored in varying order.
    atomic.write(file, save(tensors, {"crc32": _checksum(tensors)}))


def read_tensors(file: Path) -> dict[str, Tensor]:
    try:
        content = file.read_bytes()
        tensors = load(content)
    except (OSError, SafetensorError) as error:
        raise damaged(file, error) from None
    if f'"crc32":"{_checksum(tensors)}"'.encode() not in content[:100]:
        raise damaged(file, "its checksum does not match")
    return tensors


def _checksum(tensors: dict[str, Tensor]) -> str:
    return compute_checksum((name, t.reshape(-1).view(torch.uint8).numpy().data) for name, t in tensors.items())
