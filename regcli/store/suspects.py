"""The files in which a diagnosis lists its suspect labels."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from regcli.escaping import spreadsheet_cell
from regcli.store import atomic
from regcli.store.diagnosis import SUSPECT_IMAGES_FILE, SUSPECTS_FILE, Suspect


def write_suspects(folder: Path, suspects: Sequence[Suspect], images: np.ndarray | None) -> None:
    """Write the table, and the images of its first rows, so that a report does not need the data."""
    fields = [name for name in Suspect.model_fields if name != "file" or any(suspect.file for suspect in suspects)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(fields)
    writer.writerows([spreadsheet_cell(getattr(suspect, name)) for name in fields] for suspect in suspects)
    atomic.write(folder / SUSPECTS_FILE, text.getvalue())
    if images is not None:
        atomic.write(folder / SUSPECT_IMAGES_FILE, save({"images": np.ascontiguousarray(images)}))


def read_suspect_images(folder: Path) -> np.ndarray | None:
    """Return the (suspects, height, width, channels) bytes of the first suspects, or None if there are none."""
    try:
        return load((folder / SUSPECT_IMAGES_FILE).read_bytes()).get("images")
    except (OSError, SafetensorError):
        return None
