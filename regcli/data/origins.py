"""Where each example of a data set comes from, so that a user can find it again."""

import os
from collections.abc import Sequence

from regcli.config.data import Data
from regcli.data import splits
from regcli.data.loading import read_source


def name_examples(data: Data, chosen: Sequence[tuple[str, int]]) -> list[tuple[str, str | None]]:
    """Return a name for each (split, position) of the data set, with the file that holds it if there are several.

    The name is the one that `predict` gives: an image's file, or else a row counted from 1.
    """
    source = read_source(data.model_copy(update={"fold": None, "limit": None, "label_noise": 0.0, "split_seed": 0}))
    rows = splits.split_rows(source.parts, data, [])
    if data.limit:
        pool = source.parts["train"]
        rows["train"] = splits.subset(rows["train"], pool.spread_over, data.limit, data.split_seed, "limit")
    places = [(split if split in source.parts else "train", int(rows[split][position])) for split, position in chosen]

    if data.source == "folder":
        from regcli.data.images.folders import list_splits

        listings = list_splits(data, [])
        return [(os.fsencode(listings[part].files[row]).decode(errors="replace"), None) for part, row in places]
    files = {"train": data.path, "val": data.val, "test": data.test}
    several = sum(isinstance(file, str) for file in files.values()) > 1
    return [(str(row + 1), file if several and isinstance(file := files[part], str) else None) for part, row in places]
