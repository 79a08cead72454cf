"""Where and how the arithmetic is done: the device, the threads and the precision."""

import ctypes
import logging
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from regcli import __version__
from regcli.config.data import SYNTHETIC_SOURCES
from regcli.config.schema import Config, require_device_name
from regcli.engine.device_check import why_unusable
from regcli.engine.threads import python_threads
from regcli.errors import UserError
from regcli.store.records import Environment

# Multiplications in a batch. Below these, starting threads or casting to bfloat16 costs more than it saves.
MIN_WORK_FOR_THREADS = 20e6
MIN_WORK_FOR_BFLOAT16 = 8e6
MIN_WORK_FOR_BFLOAT16_ON_GPU = 2e9
MIN_WORK_FOR_SHARD = 100e6
MIN_SHARD_SIZE = 16  # examples; the batch statistics of fewer would be too noisy
EFFICIENT_SHARD_SIZE = 64
MAX_SHARDS = 8
ISAS_WITHOUT_BFLOAT16 = ("SSE41", "AVX", "AVX2", "AVX512_CORE", "AVX512_CORE_VNNI")


def choose_device(name: str) -> torch.device:
    """Return the device that `--device` names. An accelerator is used only if a tiny step on it agrees with the CPU."""
    require_device_name(name)
    if name == "auto":
        accelerator = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None
        if accelerator and (reason := why_unusable(accelerator)):
            logging.getLogger("regcli").warning("Using the CPU, because the %s device %s.", accelerator, reason)
            accelerator = None
        return torch.device(accelerator or "cpu")

    device = torch.device(name)
    if device.type == "cpu":
        return device
    present = torch.cuda.device_count() if device.type == "cuda" else int(torch.backends.mps.is_available())
    if (device.index or 0) >= present:
        raise UserError(f"--device {name}: torch finds {present} {device.type} devices here. Use --device auto.")
    if reason := why_unusable(name):
        raise UserError(f"--device {name}: this device {reason}. Install a newer torch, or use --device cpu.")
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the hardware computes in bfloat16. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper() in ISAS_WITHOUT_BFLOAT16:
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return torch.cpu._is_avx512_bf16_supported()  # only in older releases, which have no public way to ask


def choose_environment(
    config: Config, device: torch.device, multiplications: int, threads: int, gives_probabilities: bool
) -> Environment:
    """Choose threads and precision by rule, not by timing, so that the same command does the same arithmetic."""
    work = multiplications * config.train.batch_size
    precision = config.train.precision
    if precision == "auto":
        pays = work >= (MIN_WORK_FOR_BFLOAT16 if device.type == "cpu" else MIN_WORK_FOR_BFLOAT16_ON_GPU)
        pays &= config.model.name != "tabular"  # its products are too small to gain, and regression needs the digits
        pays &= not gives_probabilities  # bfloat16 rounds any above 0.998 to 1
        precision = "bfloat16" if pays and has_bfloat16(device) else "float32"
    return Environment(
        regcli=__version__,
        torch=torch.__version__,
        python=platform.python_version(),
        device=device.type,
        threads=threads if work >= MIN_WORK_FOR_THREADS else 1,
        precision=precision,
        shards=_count_shards(config, work) if device.type == "cpu" else 1,
    )


def _count_shards(config: Config, work: int) -> int:
    """Return the number of parts to split a batch into, which is a power of two.

    Only regcli's own convolutional networks are split. A dense network's operations are too short to pay for Python
    threads, and other people's code and renderers may not be safe in them.
    """
    if config.model.name not in ("cnn", "resnet") or config.plugins or config.data.source in SYNTHETIC_SOURCES:
        return 1
    batch_size = config.train.batch_size
    wanted = max(2, batch_size / EFFICIENT_SHARD_SIZE)
    most = min(wanted, batch_size / MIN_SHARD_SIZE, work / MIN_WORK_FOR_SHARD, MAX_SHARDS)
    return 2 ** int(math.log2(max(most, 1)))


@contextmanager
def torch_settings(device: torch.device, threads: int, deterministic: bool = False, shards: int = 1) -> Iterator[None]:
    """Set torch's global switches for training, and afterwards put back what the calling program had.

    The threads are divided evenly among the shards.
    """
    was_deterministic, teams = torch.are_deterministic_algorithms_enabled(), math.gcd(threads, shards)
    deterministic = deterministic and device.type != "cpu"
    _keep_freed_memory()
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    try:
        with python_threads(teams, threads // teams), torch.random.fork_rng([]), full_float32(device):
            yield
    finally:
        if deterministic:
            torch.use_deterministic_algorithms(was_deterministic)


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """Turn TF32 off on CUDA, so that training, the test pass and `predict` all compute float32 alike."""
    cudnn: Any = torch.backends.cudnn
    backends = [torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn] if device.type == "cuda" else []
    old_precisions = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, old_precisions):
            backend.fp32_precision = precision


def _keep_freed_memory() -> None:
    """Stop glibc from handing large freed blocks back to the system, since every step would fault them in again."""
    if platform.system() == "Linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(mmap_threshold, 1 << 28)
        mallopt(trim_threshold, 1 << 29)
