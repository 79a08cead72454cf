"""A run: the record of everything that trains one model, and how it is built from a config."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from regcli.analysis.metrics import Scorer
from regcli.analysis.selection import Selection
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.engine import losses
from regcli.engine.batches import BatchLoader, Inputs, RenderingLoader, batch_sizes
from regcli.engine.device import choose_environment
from regcli.engine.optimizers import Optimizer, lr_factor
from regcli.engine.progress import Progress
from regcli.engine.state import LossFunction, TrainState
from regcli.errors import SettingError
from regcli.models.build import build_network, hidden_weights, require_memory
from regcli.models.foreign import with_published_normalization
from regcli.models.tracing import measure_cost
from regcli.seeds import RandomStreams
from regcli.store.folder import RunFolder
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Environment

EVAL_ACTIVATIONS = {"cpu": 1 << 22, "cuda": 1 << 27, "mps": 1 << 25}  # held at once in evaluation
SYNTHETIC_SAMPLE = 500  # rendered training images that are evaluated after each epoch


@dataclass(frozen=True)
class Run:
    config: Config
    dataset: Dataset
    folder: RunFolder
    preprocessing: Preprocessing
    environment: Environment
    streams: RandomStreams
    train_loader: BatchLoader
    train_sample_loader: BatchLoader  # a fixed part of the training data, evaluated as the validation data is
    val_loader: BatchLoader
    steps_per_epoch: int
    eval_batch_size: int
    metric: str
    scorer: Scorer
    state: TrainState  # changes at every step
    progress: Progress  # changes after every epoch

    def lr_factor(self, step: int) -> float:
        """Return the share of the peak learning rate that this step uses."""
        return lr_factor(self.config.train, step, self.config.train.epochs * self.steps_per_epoch)


def build_run(config: Config, dataset: Dataset, folder: RunFolder, device: torch.device, threads: int) -> Run:
    """Return a run at its first epoch. Nothing is written yet, so a config that is refused leaves no folder."""
    train, streams = config.train, RandomStreams(config.seed, device)
    model = build_network(config, dataset.preprocessing, streams)
    preprocessing = dataset.preprocessing
    if config.model.pretrained:
        preprocessing = with_published_normalization(str(config.model.name), preprocessing)

    cost = measure_cost(model, preprocessing)
    sizes = batch_sizes(len(dataset.train), train.batch_size)
    require_memory(sizes[0] * cost.activations * 8)
    if sizes[0] == 1 and any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules()):
        raise SettingError("train.batch_size", "batch norm needs at least 2 examples in a batch.")
    environment = choose_environment(config, device, cost.multiplications, threads)

    hidden = hidden_weights(model, preprocessing.shape) if train.optimizer == "muon" else []
    model.to(device)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    is_hidden = [any(parameter is weight for weight in hidden) for parameter in parameters]
    state = TrainState.create(
        model,
        Optimizer(train, list(parameters), is_hidden),
        _loss_function(config, preprocessing),
        config.active_regularizers,
        getattr(torch, environment.precision),
    )

    inputs = Inputs(preprocessing, device)
    train_loader: BatchLoader
    if dataset.world:
        train_loader = RenderingLoader(dataset, config, inputs)
        train_sample = train_loader.render_sample(SYNTHETIC_SAMPLE, config.data.split_seed)
    else:
        train_loader, train_sample = BatchLoader(dataset.train, inputs), dataset.train_sample

    metric, scorer = dataset.metric(config), Scorer.of(preprocessing, train.loss)
    anneals = train.schedule != "constant"
    rules = [regularizer.stopping_rule(train.epochs, anneals) for regularizer in config.using("stopping_rule")]
    return Run(
        config=config,
        dataset=dataset,
        folder=folder,
        preprocessing=preprocessing,
        environment=environment,
        streams=streams,
        train_loader=train_loader,
        train_sample_loader=BatchLoader(train_sample, inputs),
        val_loader=BatchLoader(dataset.val, inputs),
        steps_per_epoch=len(sizes),
        eval_batch_size=max(1, EVAL_ACTIVATIONS[device.type] // (cost.activations + math.prod(preprocessing.shape))),
        metric=metric,
        scorer=scorer,
        state=state,
        progress=Progress(train.epochs, Selection(scorer, metric, dataset.val.y, dataset.val.groups), rules),
    )


def _loss_function(config: Config, preprocessing: Preprocessing) -> LossFunction:
    if preprocessing.classes:
        return losses.cross_entropy
    return losses.absolute_error if config.train.loss == "mae" else losses.half_squared_error
