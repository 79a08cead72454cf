"""The `pngs` job of speed.py in Ludwig 0.17, which needs Python 3.12: python benchmarks/ludwig_peer.py FOLDER mode=MODE

Ludwig's blocks pool last, where regcli's pool before the batch norm. Saving and logging are off. It prints JSON.
"""

import json
import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd
from ludwig.api import LudwigModel

BLOCK = {"kernel_size": 3, "padding": 1, "use_bias": False, "norm": "batch", "pool_kernel_size": 2, "pool_stride": 2}
CONFIG = {
    "input_features": [
        {
            "name": "picture",
            "type": "image",
            "preprocessing": {"height": 28, "width": 28, "num_channels": 1, "mode": sys.argv[2].removeprefix("mode=")},
            "encoder": {
                "type": "stacked_cnn",
                "conv_layers": [BLOCK | {"out_channels": width} for width in (32, 64, 128)],
                "fc_layers": [],
            },
        }
    ],
    "output_features": [{"name": "label", "type": "category"}],
    "preprocessing": {"split": {"type": "fixed", "column": "split"}},
    "trainer": {
        "epochs": 10,
        "batch_size": 128,
        "eval_batch_size": 256,
        "early_stop": -1,
        "learning_rate": 0.003,
        "optimizer": {"type": "adam"},
        "learning_rate_scheduler": {"decay": "cosine", "warmup_fraction": 0.05, "t_0": 190},
    },
    "backend": {"type": "local"},
}

if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).resolve().glob("*/*/*.png"))
    table = pd.DataFrame(
        {"picture": str(file), "label": file.parent.name, "split": int(file.parts[-3] == "val")} for file in files
    )
    skipped = ("training_description", "training_statistics", "model", "progress", "log", "processed_input")
    with redirect_stdout(sys.stderr):
        trained = LudwigModel(CONFIG, logging_level=logging.ERROR).train(
            table, output_directory="scratch", **{f"skip_save_{what}": True for what in skipped}
        )
    print(json.dumps({"accuracy": trained.train_stats.validation["label"]["accuracy_micro"][-1]}))
