"""Saving and resuming an unfinished run. Its whole state is in one file, so that one rename saves it."""

from dataclasses import replace

import torch
from pydantic import ValidationError
from torch import Tensor

from regcli.engine.run import Run
from regcli.engine.tensor_files import copy_to_cpu, read_tensors, write_tensors
from regcli.store.folder import damaged
from regcli.store.records import Environment, Epoch, Record


class Metadata(Record):
    """The part of a checkpoint that is not tensors."""

    history: list[Epoch]
    best_epoch: int
    seconds: float
    environment: Environment


def save_checkpoint(run: Run) -> None:
    progress = run.progress
    metadata = Metadata(
        history=progress.history, best_epoch=progress.best_epoch, seconds=progress.seconds, environment=run.environment
    )
    tensors = run.state.tensors()
    tensors |= {f"best.{name}": weight for name, weight in progress.best_weights.items()}
    tensors |= {f"selection.{name}": torch.from_numpy(array) for name, array in progress.selection.arrays.items()}
    tensors["metadata"] = torch.frombuffer(bytearray(metadata.model_dump_json().encode()), dtype=torch.uint8)
    write_tensors(run.folder.checkpoint_file, copy_to_cpu(tensors))
    run.folder.write_history(progress.history)


@torch.no_grad()
def load_checkpoint(run: Run) -> Run:
    """Load the folder's checkpoint into a newly built run, and return the run to go on with."""
    tensors = read_tensors(run.folder.checkpoint_file)
    try:
        metadata = Metadata.model_validate_json(tensors["metadata"].numpy().tobytes())
        for name, tensor in run.state.tensors().items():
            tensor.copy_(tensors[name])
    except (KeyError, ValidationError) as error:
        raise damaged(run.folder.checkpoint_file, error) from None

    progress = run.progress
    for row in metadata.history:  # replayed, so that the stopping rules are where they were
        progress.add_epoch(row | {"epoch": int(row["epoch"])})
    progress.best_epoch, progress.seconds = metadata.best_epoch, metadata.seconds
    progress.best_weights = _with_prefix(tensors, "best.")
    progress.selection.arrays = {name: t.numpy().copy() for name, t in _with_prefix(tensors, "selection.").items()}

    saved = metadata.environment
    if saved.device != run.environment.device:
        return run
    # The same arithmetic as before makes the resumed run exact. Only the versions are today's.
    environment = saved.model_copy(update=run.environment.model_dump(include={"regcli", "torch", "python"}))
    return replace(run, environment=environment, state=replace(run.state, precision=getattr(torch, saved.precision)))


def _with_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
