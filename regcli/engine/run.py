"""A run: the record of everything that trains one model, and how it is built from a config."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from regcli.analysis.calibration import decision_offsets
from regcli.analysis.metrics import Scorer
from regcli.analysis.selection import Selection
from regcli.config.schema import Config
from regcli.data.dataset import Dataset
from regcli.engine import losses
from regcli.engine.backbone import load_backbone
from regcli.engine.batches import (
    BatchLoader,
    Inputs,
    RenderingLoader,
    balanced_class_weights,
    batch_sizes,
)
from regcli.engine.device import choose_environment
from regcli.engine.feature_batches import FeatureSource
from regcli.engine.optimizers import Optimizer, lr_factor
from regcli.engine.progress import Progress
from regcli.engine.resizing import count_small_epochs, size_at_epoch
from regcli.engine.state import LossFunction, TrainState
from regcli.engine.transfer import trains_on_features
from regcli.errors import SettingError
from regcli.models.build import build_head, build_network, hidden_weights, is_calibrated, require_memory
from regcli.models.foreign import with_published_normalization
from regcli.models.layers import Calibrate
from regcli.models.outputs import gives_probabilities, require_signed_output
from regcli.models.table_embedding import TableEmbedding
from regcli.models.tracing import measure_cost, require_size
from regcli.seeds import RandomStreams
from regcli.store.folder import RunFolder
from regcli.store.preprocessing import Preprocessing
from regcli.store.records import Environment

EVAL_ACTIVATIONS = {"cpu": 1 << 22, "cuda": 1 << 27, "mps": 1 << 25}  # held at once in evaluation
SYNTHETIC_SAMPLE = 500  # rendered training images that are evaluated after each epoch


@dataclass(frozen=True)
class Loaders:
    train: BatchLoader
    train_sample: BatchLoader  # a fixed part of the training data, evaluated as the validation data is
    val: BatchLoader
    test: BatchLoader


@dataclass(frozen=True)
class Run:
    config: Config
    dataset: Dataset
    folder: RunFolder
    preprocessing: Preprocessing
    environment: Environment
    streams: RandomStreams
    loaders: Loaders
    features: FeatureSource | None  # set where the model is only the head of a frozen backbone
    steps_per_epoch: int
    eval_batch_size: int
    metric: str
    scorer: Scorer
    state: TrainState  # changes at every step
    progress: Progress  # changes after every epoch

    def lr_factor(self, step: int) -> float:
        """Return the share of the peak learning rate that this step uses."""
        return lr_factor(self.config.train, step, self.config.train.epochs * self.steps_per_epoch)


def build_run(
    config: Config,
    dataset: Dataset,
    folder: RunFolder,
    device: torch.device,
    threads: int,
    say: Callable[[str], None] = lambda _: None,
) -> Run:
    """Return a run at its first epoch. Nothing is written to its folder, so a config that is refused leaves none."""
    train, streams = config.train, RandomStreams(config.seed, device)
    preprocessing = dataset.preprocessing
    if config.model.pretrained:
        preprocessing = with_published_normalization(str(config.model.name), preprocessing)
    inputs = Inputs(preprocessing, device)

    features = None
    if trains_on_features(config, dataset) and (backbone := load_backbone(config, dataset.data_id, inputs, threads)):
        features = FeatureSource.fit(backbone, config, dataset.train, say)
    shape = (len(features.mean),) if features else preprocessing.shape
    model = (
        build_head(config, shape[0], preprocessing, streams)
        if features
        else build_network(config, preprocessing, streams)
    )

    _fit_layers(model, config, dataset)
    cost = measure_cost(model, shape, preprocessing.outputs)
    if config.model.file and not preprocessing.classes:
        require_signed_output(model[1], shape)
    if train.start_size:
        require_size(model, (*size_at_epoch(train, shape[:2], 0), shape[2]))
    sizes = batch_sizes(len(dataset.train), train.batch_size)
    require_memory(sizes[0] * cost.activations * 8)
    if sizes[0] == 1 and any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules()):
        raise SettingError("train.batch_size", "batch norm needs at least 2 examples in a batch.")
    environment = choose_environment(config, device, cost.multiplications, threads, gives_probabilities(model))

    hidden = hidden_weights(model, shape) if train.optimizer == "muon" else []
    parameters = [parameter for parameter in model.to(device).parameters() if parameter.requires_grad]
    is_hidden = [any(parameter is weight for weight in hidden) for parameter in parameters]
    state = TrainState.create(
        model,
        Optimizer(train, list(parameters), is_hidden),
        _loss_function(config, preprocessing),
        config.active_regularizers,
        getattr(torch, environment.precision),
    )

    metric, scorer = dataset.metric(config), Scorer.of(preprocessing, train.loss)
    scorer = replace(scorer, positive=dataset.positive_class(config))
    selects_by = "loss" if train.select == "loss" else metric
    if is_calibrated(config, preprocessing):
        scorer = replace(scorer, offsets=decision_offsets(metric, dataset.class_counts))
        selects_by = "calibrated_loss" if train.select == "loss" else metric
    anneals = train.schedule != "constant"
    rules = [regularizer.stopping_rule(train.epochs, anneals) for regularizer in config.using("stopping_rule")]
    selection = Selection(scorer, selects_by, dataset.val.y, dataset.val.groups)
    return Run(
        config=config,
        dataset=dataset,
        folder=folder,
        preprocessing=preprocessing,
        environment=environment,
        streams=streams,
        loaders=_create_loaders(config, dataset, inputs, features),
        features=features,
        steps_per_epoch=len(sizes),
        eval_batch_size=max(1, EVAL_ACTIVATIONS[device.type] // (cost.activations + math.prod(shape))),
        metric=metric,
        scorer=scorer,
        state=state,
        progress=Progress(train.epochs, count_small_epochs(train), selection, rules),
    )


def _fit_layers(model: nn.Module, config: Config, dataset: Dataset) -> None:
    """Set those tensors that come from the training data and not from gradients."""
    for layer in model.children():
        if isinstance(layer, TableEmbedding):
            layer.fit(dataset.train.x, dataset.train.rows)
        if isinstance(layer, Calibrate) and config.train.class_weights:  # undo the weights' pull on the probabilities
            weights = balanced_class_weights(dataset.class_counts)
            layer.bias.copy_(torch.from_numpy(-np.log(weights)))


def _create_loaders(config: Config, dataset: Dataset, inputs: Inputs, features: FeatureSource | None) -> Loaders:
    if features:
        evaluated = map(features.eval_loader, (dataset.train_sample, dataset.val, dataset.test))
        return Loaders(features.train_loader(dataset.train), *evaluated)
    train: BatchLoader
    if dataset.world:
        train = RenderingLoader(dataset, config, inputs)
        sample = train.render_sample(SYNTHETIC_SAMPLE, config.data.split_seed)
    else:
        train, sample = BatchLoader(dataset.train, inputs), dataset.train_sample
    return Loaders(train, *(BatchLoader(split, inputs) for split in (sample, dataset.val, dataset.test)))


def _loss_function(config: Config, preprocessing: Preprocessing) -> LossFunction:
    if preprocessing.classes:
        return losses.cross_entropy
    return losses.absolute_error if config.train.loss == "mae" else losses.half_squared_error
