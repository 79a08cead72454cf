"""Reading arrays, tensors and torch Datasets that are given from Python."""

import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from regcli.config.data_objects import FORMS
from regcli.config.objects import is_frame, is_instance
from regcli.config.user_code import explain_errors
from regcli.data.limits import require_memory
from regcli.errors import UserError, first_line

EXAMPLES_READ_TWICE = 32  # to find random transforms


def read_pair(given: Any, label: Any, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs and the targets of a pair or a Dataset. `label` names the data in messages."""
    if isinstance(given, tuple | list) and len(given) == 2:
        return to_array(given[0], f"{label}: x"), _to_labels(to_array(given[1], f"{label}: y"), label)
    if is_instance(given, "torch", "DataLoader"):
        raise UserError(f"{label}: regcli makes its own batches. Pass the DataLoader's dataset, `loader.dataset`.")
    if is_frame(given):
        raise UserError(f"{label} is a frame, and the training data is not. Give every split in the same form.")
    is_indexed = hasattr(given, "__getitem__") and hasattr(given, "__len__") and not hasattr(given, "shape")
    if not is_indexed and not is_instance(given, "torch", "IterableDataset"):
        raise UserError(f"{label} must be {FORMS}, not {type(given).__name__}.")
    if type(given).__name__ == "TensorDataset" and len(getattr(given, "tensors", ())) == 2:
        return read_pair(given.tensors, label, notes)
    if isinstance(given, tuple):
        raise UserError(
            f'{label} has {len(given)} parts. For your own splits, write {{"train": (x, y), "val": (x, y)}}.'
        )
    return _read_dataset(given, label, notes)


def list_inputs(dataset: Any, label: str) -> list[Any]:
    """Return the input of each of a Dataset's examples. A target or an id may come after it, and is left out."""
    with _seed_generators(0):
        inputs = (one[0] if isinstance(one, tuple) else one for one in _iterate_examples(dataset, label))
        # A Dataset may reuse its buffer. PIL images stay as they are, so that they can be resized as files are.
        return [one if is_instance(one, "PIL", "Image") else to_array(one, label).copy() for one in inputs]


def to_array(values: Any, label: object) -> np.ndarray:
    """Return an array, a tensor, a PIL image or a list of them as a NumPy array, which may share their memory."""
    try:
        return _convert(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{label} is not an array of one shape and type: {first_line(error)}") from None


def _convert(values: Any) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(np.float64), np.nan)
    if isinstance(values, np.ndarray | np.generic | int | float | str):
        return np.asarray(values)
    if is_instance(values, "torch", "Tensor"):
        values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
        return (values.to_dense() if values.is_sparse else values).numpy(force=True)
    if is_instance(values, "PIL", "Image"):
        keeps_values = values.mode in ("L", "RGB", "RGBA", "F") or values.mode.startswith("I")
        return np.asarray(values if keeps_values else values.convert("L" if values.mode in ("1", "LA") else "RGB"))
    if hasattr(values, "toarray"):  # a sparse matrix of SciPy
        require_memory("The sparse matrix", np.prod(values.shape, dtype=float) * values.dtype.itemsize)  # type: ignore[arg-type]
        return values.toarray()
    if isinstance(values, list | tuple) and values and not isinstance(values[0], int | float | str | None):
        return np.stack([_convert(item) for item in values])
    array = np.asarray(values)
    return array.astype(np.float64) if is_frame(values) and array.dtype == object else array


def _to_labels(y: np.ndarray, label: object) -> np.ndarray:
    """Return targets that are Python objects, as pandas keeps them, as numbers or text."""
    if y.dtype != object:
        return y
    values = [np.nan if value is None or is_instance(value, "pandas", "NAType") else value for value in y.flat]
    typed = np.array(values)
    if typed.dtype.kind == "U" and (absent := [n for n, value in enumerate(values) if value != value]):
        raise UserError(f"{label}: y[{absent[0]}] is missing. Remove the examples that have no label.")
    return typed.reshape(y.shape)


def _read_dataset(dataset: Any, label: Any, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Read every example once. Random transforms are seeded, so that the same Dataset always gives the same data."""
    xs: list[np.ndarray] = []
    ys: list[np.ndarray] = []
    with _seed_generators(0):
        for number, (x, y) in enumerate(_iterate(dataset, label)):
            if xs and (x.shape, y.shape) != (xs[0].shape, ys[0].shape):
                raise UserError(
                    f"{label}: example {number} has the shapes {x.shape} and {y.shape}, and example 0 has "
                    f"{xs[0].shape} and {ys[0].shape}. Give all the same size and channels, for example with Resize."
                )
            if number % 1000 == 0:
                require_memory(label, x.nbytes * (number + 1 if _is_stream(dataset) else len(dataset)))
            xs.append(x.copy())  # A Dataset may reuse its buffer.
            ys.append(y.copy())
    if not xs:
        raise UserError(f"{label} has no examples.")
    with _seed_generators(1):
        again = zip(xs[:EXAMPLES_READ_TWICE], _iterate(dataset, label))
        if any(first.tobytes() != second.tobytes() for first, (second, _) in again):
            notes.append(
                f"The Dataset of {label} has random transforms. It was read once, so every epoch sees the same draw, "
                "and so do the examples that are held out from it. Remove them, and set regularizers.augmentation."
            )
    return np.stack(xs), _to_labels(np.stack(ys), label)


def _is_stream(dataset: Any) -> bool:
    return is_instance(dataset, "torch", "IterableDataset")


def _iterate(dataset: Any, label: str) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for example in _iterate_examples(dataset, label):
        if not isinstance(example, tuple | list) or len(example) != 2 or isinstance(example[1], Mapping):
            raise UserError(f"{label}: each example of a Dataset must be a pair of one input and one target.")
        yield to_array(example[0], f"{label}: an input"), to_array(example[1], f"{label}: a target")


def _iterate_examples(dataset: Any, label: str) -> Iterator[Any]:
    with explain_errors(f"{label}, while the Dataset was read"):
        yield from dataset if _is_stream(dataset) else (dataset[n] for n in range(len(dataset)))


@contextmanager
def _seed_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and give the caller's states back afterwards."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            restore.enter_context(torch.random.fork_rng([]))
            torch.default_generator.manual_seed(seed)
        yield
