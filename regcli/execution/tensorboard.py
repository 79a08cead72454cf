"""The curves of runs as TensorBoard events, in each run's own folder."""

from importlib.util import find_spec
from pathlib import Path

from regcli.errors import UserError
from regcli.store.records import Epoch


class Board:
    def __init__(self) -> None:
        if not find_spec("tensorboard"):
            raise UserError(
                '--tensorboard needs the tensorboard extra. In regcli\'s folder, run: pip install ".[tensorboard]"'
            )
        from tensorboard.summary import Writer

        self.writer_type, self.writers = Writer, dict[Path, Writer]()

    def add(self, folder: Path, rows: list[Epoch]) -> None:
        if rows and folder not in self.writers:
            for earlier in (folder / "tensorboard").glob("events.*"):  # A resumed run sends its whole curve again.
                earlier.unlink()
            self.writers[folder] = self.writer_type(str(folder / "tensorboard"))
        for row in rows:
            for name, value in row.items():
                split, _, metric = name.partition("_")
                if name != "epoch":
                    self.writers[folder].add_scalar(
                        f"{metric}/{split}" if split in ("train", "val") else name, value, int(row["epoch"])
                    )

    def close(self, folder: Path | None = None) -> None:
        """Close one run's writer, or all of them."""
        for closing in [folder] if folder else list(self.writers):
            if writer := self.writers.pop(closing, None):
                writer.close()
