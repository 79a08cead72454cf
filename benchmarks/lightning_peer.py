"""The jobs of speed.py in Lightning: python benchmarks/lightning_peer.py JOB STYLE [OPTION=VALUE...]

`usual` is Lightning as its tutorials write it: a DataLoader with torchvision's transforms on each example. `best` keeps
the data on the device and augments batches with kornia, with channels-last and fused AdamW. Logging, checkpoints and
progress bars are off in both. It prints JSON.
"""

import json
import logging
import sys
import time
import warnings
from multiprocessing import get_context

import lightning
import numpy as np
import torch
import torch.nn.functional as F
from common import fashion_examples, real_data
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

JOB, STYLE = sys.argv[1:3]
OPTIONS = {"workers": "0", "precision": "32-true", "device": "cpu"} | dict(option.split("=") for option in sys.argv[3:])
DEVICE = torch.device(OPTIONS["device"])
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)


def cnn(channels: int, side: int, classes: int) -> nn.Module:
    blocks = [
        (nn.Conv2d(a, b, 3, padding=1, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(b), nn.ReLU(True))
        for a, b in ((channels, 32), (32, 64), (64, 128))
    ]
    return nn.Sequential(
        *(layer for block in blocks for layer in block),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(128 * (side // 8) ** 2, classes),
    )


def mlp(inputs: int, width: int, classes: int, dropout: float) -> nn.Module:
    hidden = [(nn.Linear(a, width), nn.ReLU(True), *[nn.Dropout(dropout)] * (dropout > 0)) for a in (inputs, width)]
    return nn.Sequential(nn.Flatten(), *(layer for block in hidden for layer in block), nn.Linear(width, classes))


class Classifier(lightning.LightningModule):
    def __init__(self, network: nn.Module, mean: float = 0, std: float = 1, augment: nn.Module | None = None) -> None:
        super().__init__()
        self.network, self.mean, self.std, self.augment = network, mean, std, augment
        if STYLE == "best":
            self.network.to(memory_format=torch.channels_last)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.ndim == 4:
            x = (x - self.mean) / self.std
            x = x.contiguous(memory_format=torch.channels_last) if STYLE == "best" else x
        return self.network(x)

    def on_after_batch_transfer(self, batch: list, _: int) -> list:
        return [self.augment(batch[0]), batch[1]] if self.augment and self.trainer.training else batch

    def training_step(self, batch: list) -> torch.Tensor:
        return F.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch: list) -> None:
        self.log("accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean(), batch_size=len(batch[1]))

    def configure_optimizers(self) -> dict:
        optimizer = torch.optim.AdamW(self.parameters(), 0.003, weight_decay=0, fused=STYLE == "best" or None)
        steps = int(self.trainer.estimated_stepping_batches)
        warmup = max(1, int(0.05 * steps))
        rate = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda n: min((n + 1) / warmup, (1 + np.cos(np.pi * max(n - warmup, 0) / (steps - warmup))) / 2)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": rate, "interval": "step"}}


class Resident:
    """Batches cut from tensors, with no DataLoader in the way."""

    def __init__(self, x: torch.Tensor, y: torch.Tensor, batch_size: int, shuffle: bool) -> None:
        self.x, self.y, self.batch_size, self.shuffle = x.to(DEVICE), y.to(DEVICE), batch_size, shuffle

    def __len__(self) -> int:
        return -(-len(self.y) // self.batch_size)

    def __iter__(self):
        order = (torch.randperm if self.shuffle else torch.arange)(len(self.y), device=DEVICE)
        return ([self.x[some], self.y[some]] for some in order.split(self.batch_size))


class Transformed(TensorDataset):
    def __init__(self, x: torch.Tensor, y: torch.Tensor, transform: nn.Module) -> None:
        super().__init__(x, y)
        self.transform = transform

    def __getitem__(self, number: int) -> tuple:
        return self.transform(self.tensors[0][number]), self.tensors[1][number]


def each_example() -> list:
    from torchvision.transforms import v2

    affine = v2.RandomAffine(10, (0.1, 0.1), (0.9, 1.1), interpolation=v2.InterpolationMode.BILINEAR)
    return [v2.RandomHorizontalFlip(), affine, v2.ColorJitter(0.2, 0.2)]


def loader(examples: torch.utils.data.Dataset, batch_size: int, shuffle: bool) -> DataLoader:
    workers = int(OPTIONS["workers"])
    return DataLoader(
        examples,
        batch_size,
        shuffle,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=DEVICE.type == "cuda",
    )


def make_trainer(**limits: object) -> lightning.Trainer:
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return lightning.Trainer(
        accelerator=DEVICE.type,
        devices=1,
        precision=OPTIONS["precision"],
        num_sanity_val_steps=0,
        **quiet,
        **limits,
    )


def fitted(model: Classifier, train: object, val: object, epochs: int, examples: int) -> dict[str, float]:
    trainer = make_trainer(max_epochs=epochs)
    started = time.perf_counter()
    trainer.fit(model, train, val)
    return {
        "accuracy": trainer.callback_metrics["accuracy"].item(),
        "examples_per_second": epochs * examples / (time.perf_counter() - started),
    }


def fashion() -> dict[str, float]:
    count, held = int(OPTIONS["examples"]), 1800
    x, y = (torch.tensor(some[: count + held]) for some in fashion_examples())
    x, y = x[:, None] / 255, y.long()
    network = cnn(1, 28, 10) if JOB == "cnn" else mlp(784, 256, 10, 0.3)
    if STYLE == "best":
        import kornia.augmentation as K

        augment = nn.Sequential(
            K.RandomHorizontalFlip(), K.RandomAffine(10, (0.1, 0.1), (0.9, 1.1), p=1), K.ColorJitter(0.2, 0.2, p=1)
        )
        train, val = Resident(x[:count], y[:count], 128, True), Resident(x[count:], y[count:], 256, False)
    else:
        augment, train = None, loader(Transformed(x[:count], y[:count], nn.Sequential(*each_example())), 128, True)
        val = loader(TensorDataset(x[count:], y[count:]), 256, False)
    return fitted(Classifier(network, 0.286, 0.353, augment), train, val, int(OPTIONS["epochs"]), count)


def pets() -> dict[str, float]:
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    def folder(name: str, changes: list) -> ImageFolder:
        return ImageFolder(
            real_data() / "cats_and_dogs" / name,
            v2.Compose([v2.Resize((96, 96)), *changes, v2.ToImage(), v2.ToDtype(torch.float32, True)]),
        )

    return fitted(
        Classifier(cnn(3, 96, 2), 0.45, 0.25),
        loader(folder("train", each_example()), 64, True),
        loader(folder("validation", []), 64, False),
        10,
        2000,
    )


class FineTuned(Classifier):
    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), 0.001, momentum=0.9)


def transfer() -> dict[str, float]:
    """Fine-tune ResNet-18 with the settings of PyTorch's transfer learning tutorial, for so many seconds."""
    import timm
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    to_input = [
        v2.ToImage(),
        v2.ToDtype(torch.float32, True),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    train = ImageFolder(OPTIONS["path"], v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), *to_input]))
    val = ImageFolder(
        real_data() / "cats_and_dogs/validation", v2.Compose([v2.Resize(256), v2.CenterCrop(224), *to_input])
    )
    model = FineTuned(timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=2))
    trainer = make_trainer(max_epochs=-1, max_time={"seconds": float(OPTIONS["seconds"])})
    trainer.fit(model, loader(train, 16, True))
    return trainer.validate(model, loader(val, 32, False), verbose=False)[0]


def cancer(seed: int) -> float:
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    cells = np.loadtxt(real_data() / "tables/wdbc.data", str, delimiter=",")[np.random.default_rng(0).permutation(569)]
    x, y = torch.tensor(cells[:, 2:].astype(np.float32)), torch.tensor(cells[:, 1] == "M").long()
    x = (x - x[:399].mean(0)) / x[:399].std(0)
    return fitted(
        Classifier(mlp(30, 64, 2, 0)),
        Resident(x[:399], y[:399], 32, True),
        Resident(x[399:484], y[399:484], 85, False),
        50,
        399,
    )["accuracy"]


if __name__ == "__main__":
    if JOB == "cli":
        from lightning.pytorch.cli import LightningCLI

        LightningCLI(Classifier, args=["fit", "--help"] if STYLE == "help" else ["fit", "--trainer.max_epoch_z=1"])
    elif JOB == "cancer":
        with get_context("fork").Pool() as pool:
            print(json.dumps({"accuracy": float(np.mean(pool.map(cancer, range(int(OPTIONS["runs"])))))}))
    else:
        print(json.dumps({"pets": pets, "transfer": transfer}.get(JOB, fashion)()))
