"""The arithmetic against independent answers."""

import copy
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from conftest import DIGITS, dataset, train
from safetensors.torch import load_file
from sklearn.linear_model import Lasso, Ridge
from torch import nn

from regcli import UserError
from regcli.config.load import load
from regcli.engine.batches import Batch, BatchLoader, Inputs
from regcli.engine.losses import cross_entropy
from regcli.engine.optimizers import Optimizer, lr_factor, orthogonalize
from regcli.engine.state import TrainState
from regcli.engine.step import train_step
from regcli.models.build import build_network, hidden_weights, weights_of
from regcli.models.layers import Dropout, TrimmedConv
from regcli.models.pooling import _Pairwise
from regcli.regularizers import REGULARIZERS
from regcli.seeds import RandomStreams, stream
from regcli.store.preprocessing import Preprocessing


def built(overrides, shape=(8, 8, 1), classes=10):
    config = load({"data": "digits"}, overrides)[0]
    preprocessing = Preprocessing(shape=shape, mean=[0], std=[1], classes=list(map(str, range(classes))))
    return config, build_network(config, preprocessing, RandomStreams(0))


def train_state(config, network):
    parameters = list(network.parameters())
    hidden = hidden_weights(network, (8, 8, 1)) if config.train.optimizer == "muon" else []
    optimizer = Optimizer(config.train, parameters, [any(p is h for h in hidden) for p in parameters])
    return TrainState.create(network.train(), optimizer, cross_entropy, config.active_regularizers)


def tensors(result):
    return load_file(Path(result.path) / "best.safetensors")


def linear_fit(regularizers, **settings):
    """The weights and bias of a linear model, with the standardized data that it saw."""
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 5)) * [1, 10, 0.1, 1, 1] + 3
    y = x @ [1, 0.2, 0, 0, -2] + random.normal(size=60)
    np.savez("linear.npz", x=x, y=y)
    settings = {"optimizer": "sgd", "learning_rate": 0.2, "batch_size": 60, "epochs": 400} | settings
    data = {"source": "arrays", "path": "linear.npz", "val": 0, "test": 0}
    fit = tensors(
        train({"data": data, "model": {"name": "mlp", "depth": 0}, "train": settings, "regularizers": regularizers})
    )
    return fit["1.weight"][0].numpy(), fit["1.bias"].item(), (x - x.mean(0)) / x.std(0), (y - y.mean()) / y.std()


def test_l2_reaches_the_ridge_solution():
    w, _, x, y = linear_fit({"l2": 0.1})
    np.testing.assert_allclose(w, Ridge(alpha=2 * len(y) * 0.1).fit(x, y).coef_, atol=1e-5)


def test_l1_reaches_the_lasso_objective():
    w, b, x, y = linear_fit({"l1": 0.1})
    lasso = Lasso(alpha=0.1, tol=1e-10).fit(x, y)

    def objective(w, b):
        return 0.5 * np.mean((x @ w + b - y) ** 2) + 0.1 * np.abs(w).sum()

    assert objective(w, b) == pytest.approx(objective(lasso.coef_, lasso.intercept_), abs=1e-5)
    assert (np.abs(w) < 1e-3).tolist() == (lasso.coef_ == 0).tolist()


def test_the_absolute_loss_reaches_the_median_regression():
    from sklearn.linear_model import QuantileRegressor

    w, b, x, y = linear_fit({}, loss="mae")
    assert np.abs(x @ w + b - y).mean() == pytest.approx(
        np.abs(QuantileRegressor(alpha=0).fit(x, y).predict(x) - y).mean(), abs=1e-3
    )


def test_weight_decay_is_half_as_much_l2_under_plain_sgd():
    decayed, penalized, plain = (
        tensors(train(DIGITS, {"train.optimizer": "sgd", "data.val": 0, "regularizers": r}))
        for r in ({"weight_decay": 0.2}, {"l2": 0.1}, {})
    )
    torch.testing.assert_close(decayed, penalized, atol=1e-6, rtol=1e-5)
    assert not torch.allclose(decayed["2.weight"], plain["2.weight"], atol=1e-3)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_run_equals_a_plain_pytorch_loop(optimizer):
    regularizers = {"batch_norm": True, "l1": 1e-4, "label_smoothing": 0.1} | (
        {"weight_decay": 0.3} if optimizer == "adamw" else {}
    )
    settings = {
        "optimizer": optimizer,
        "learning_rate": 0.01,
        "epochs": 2,
        "batch_size": 48,
        "warmup": 0,
        "precision": "float32",
    }
    settings["momentum"] = 0.9 if optimizer == "sgd" else 0
    overrides = {
        "data.limit": 100,
        "data.val": 0,
        "model": {"name": "cnn", "width": 4, "depth": 2},
        "train": settings,
        "regularizers": regularizers,
    }
    ours = tensors(train({"data": "digits"}, overrides))

    data = dataset(source="digits", limit=100, val=0)
    x = (
        torch.tensor(data.train.x[data.train.rows]).permute(0, 3, 1, 2) / 255 - data.preprocessing.mean[0]
    ) / data.preprocessing.std[0]
    y = torch.tensor(data.train.y)
    blocks = [
        layer
        for a, b in ((1, 4), (4, 8))
        for layer in (nn.Conv2d(a, b, 3, padding=1, bias=False), nn.MaxPool2d(2), nn.BatchNorm2d(b), nn.ReLU())
    ]
    plain = nn.Sequential(*blocks, nn.Linear(32, 10))
    plain.load_state_dict(dict(zip(plain.state_dict(), (initial := built(overrides)[1].state_dict()).values())))
    matrices, rest = ([p for p in plain.parameters() if (p.ndim > 1) == wanted] for wanted in (True, False))
    groups = [
        {"params": matrices, "weight_decay": regularizers.get("weight_decay", 0)},
        {"params": rest, "weight_decay": 0},
    ]
    update = torch.optim.SGD(groups, 0.01, momentum=0.9) if optimizer == "sgd" else torch.optim.AdamW(groups, 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(update, 6)
    for epoch in range(2):
        for batch in torch.tensor(stream(0, "order", epoch).permutation(100)).split(48):
            logits = plain[-1](plain[:-1](x[batch]).permute(0, 2, 3, 1).flatten(1))
            update.zero_grad()
            (
                F.cross_entropy(logits, y[batch], label_smoothing=0.1) + 1e-4 * sum(w.abs().sum() for w in matrices)
            ).backward()
            update.step()
            schedule.step()
    torch.testing.assert_close(
        [ours[name] for name in initial], list(plain.state_dict().values()), atol=2e-5, rtol=1e-4
    )


def test_muon_follows_torchs_own():
    config, network = built(
        {"model": {"name": "mlp", "width": 24, "depth": 2}, "train": {"optimizer": "muon", "schedule": "constant"}}
    )
    hidden = weights_of(network)[1]
    theirs, start = nn.Parameter(hidden.detach().clone()), hidden.detach().clone()
    reference = torch.optim.Muon([theirs], lr=0.003, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    state = train_state(config, network)
    random = torch.Generator().manual_seed(0)
    for step in range(3):
        gradients = [torch.randn(p.shape, generator=random) for p in state.parameters]
        theirs.grad = gradients[2].clone()
        reference.step()
        with torch.no_grad():
            state.optimizer.update(gradients, torch.tensor(0.003), torch.tensor(float(step)), torch.float32)
    assert (hidden - theirs).norm() < 0.05 * (theirs - start).norm()  # theirs iterates in bfloat16


@pytest.mark.parametrize("name", ["sam", "distillation"])
def test_a_second_pass_equals_a_plain_pytorch_loop(name):
    settings = {"model": {"name": "mlp", "width": 8}, "train.optimizer": "sgd", "regularizers.batch_norm": True}
    config, network = built(settings | {f"regularizers.{name}": 0.5})
    plain, teacher = copy.deepcopy(network).train(), copy.deepcopy(network).eval()
    state, optimizer = train_state(config, network), torch.optim.SGD(plain.parameters(), 0.1)
    torch.manual_seed(0)
    for step in range(4):
        x, y = torch.randn(16, 1, 8, 8), torch.randint(10, (16,))
        train_step(state, Batch(x, torch.eye(10)[y]), torch.tensor(0.1), torch.tensor(float(step)))

        optimizer.zero_grad()
        logits = plain(x)
        loss = F.cross_entropy(logits, y)
        if name == "distillation":
            loss += 0.5 * F.kl_div(logits.log_softmax(1), teacher(x).softmax(1).detach(), reduction="batchmean")
        loss.backward()
        if name == "sam":
            moved, norm = copy.deepcopy(plain), torch.cat([p.grad.flatten() for p in plain.parameters()]).norm()
            for theirs, ours in zip(moved.parameters(), plain.parameters()):
                theirs.data += 0.5 * ours.grad / norm
            for p, gradient in zip(
                plain.parameters(), torch.autograd.grad(F.cross_entropy(moved(x), y), [*moved.parameters()])
            ):
                p.grad = gradient
        optimizer.step()
        decay, before = step / (step + 9), teacher.state_dict()
        teacher.load_state_dict(
            {key: decay * before[key] + (1 - decay) * now for key, now in plain.state_dict().items()}
        )
    torch.testing.assert_close(network.state_dict(), plain.state_dict())


def test_class_weights_follow_the_true_class_under_smoothing_and_mixup():
    y = np.arange(100) % 10 == 0
    np.savez("a.npz", x=np.c_[y, np.arange(100)], y=y)
    data = {"source": "arrays", "path": "a.npz", "val": 0, "test": 0}
    prepared = dataset(**data)
    loader = BatchLoader(prepared.train, Inputs(prepared.preprocessing, torch.device("cpu")))
    for mixup in (0, 1):
        regularizers = {"label_smoothing": 0.2, "mixup": mixup}
        config = load({"data": data, "train": {"class_weights": "balanced"}, "regularizers": regularizers})[0]
        ((batch, _),) = loader.train_chunks(config, RandomStreams(0))
        rare = (
            batch.x[:, :1] * prepared.preprocessing.std[0] + prepared.preprocessing.mean[0]
        )  # its share of the mixture
        expected = rare * 5 * torch.tensor([0.1, 0.9]) + (1 - rare) * 5 / 9 * torch.tensor([0.9, 0.1])
        torch.testing.assert_close(batch.weight[:, None] * batch.y, expected)
        torch.testing.assert_close(batch.y.sum(1), torch.ones(100))


def test_schedules():
    def rates(**settings):
        settings = load({"data": "digits", "train": settings})[0].train
        return [lr_factor(settings, step, 10) for step in range(10)]

    assert rates(schedule="constant") == [1] * 10
    assert rates(schedule="linear", warmup=0.2) == pytest.approx([0.5, 1, *np.arange(8, 0, -1) / 8])


def test_dropout_scales_what_it_keeps_and_rests_in_evaluation():
    layer, x = Dropout(0.3, RandomStreams(0), "test"), torch.ones(500, 401)
    dropped = layer(x)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / 0.7])
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.005)
    assert not torch.equal(dropped, layer(x))
    assert torch.equal(layer.eval()(x), x)
    skipped = Dropout(0.5, RandomStreams(0), "test", whole=True)(x)
    assert sorted(set(skipped.mean(1).tolist())) == [0, 2]


def test_batch_norm_stands_before_the_activation_and_has_two_modes():
    _, network = built(
        {"model": {"name": "mlp", "width": 8, "depth": 1}, "regularizers": {"batch_norm": True, "dropout": 0.1}}
    )
    assert [type(layer) for layer in network[2:6]] == [nn.Linear, nn.BatchNorm1d, nn.ReLU, Dropout]
    x = torch.randn(32, 1, 8, 8) * 3 + 1
    before = network[:3](x)
    torch.testing.assert_close(network[:4](x), (before - before.mean(0)) / (before.var(0, correction=0) + 1e-5).sqrt())
    mean, variance = 0.1 * before.mean(0), 0.9 + 0.1 * before.var(0)
    torch.testing.assert_close(network[:4].eval()(x), (before - mean) / (variance + 1e-5).sqrt())


def test_max_norm_and_the_average_of_weights():
    config, network = built(
        {"model": {"name": "mlp", "width": 8}, "regularizers": {"max_norm": 0.5, "ema": 0.15, "batch_norm": True}}
    )
    state, average = train_state(config, network), None
    for step, decay in enumerate([0, 0.1, 0.15, 0.15]):
        batch = Batch(torch.randn(16, 1, 8, 8), torch.eye(10)[torch.arange(16) % 10])
        train_step(state, batch, torch.tensor(0.003), torch.tensor(float(step)))
        now = {name: t for name, t in copy.deepcopy(network.state_dict()).items() if t.is_floating_point()}
        average = {name: decay * (average or now)[name] + (1 - decay) * now[name] for name in now}
    torch.testing.assert_close({name: state.eval_model.state_dict()[name] for name in average}, average)
    assert max(w.norm(dim=1).max().item() for w in weights_of(network)) == pytest.approx(0.5, abs=1e-3)


def test_early_stopping_waits_for_its_patience():
    def stop_epoch(scores, epochs=100, anneals=False, **settings):
        should_stop = REGULARIZERS["early_stopping"](**settings).stopping_rule(epochs, anneals)
        return next(epoch for epoch, score in enumerate(scores, 1) if should_stop(score))

    assert stop_epoch([1, 2, 2, 3, 3, 2, 1], patience=2) == 6
    assert stop_epoch([1, 1.01, 1.02, 1.03, 2], patience=3, min_delta=0.1) == 4
    assert (stop_epoch([0] * 99), stop_epoch([0] * 99, anneals=True)) == (11, 51)


def test_a_block_of_two_convolutions_pools_after_the_second():
    config, network = built({"model": {"width": 4, "depth": 2, "convolutions": 2}, "regularizers.batch_norm": True})
    kinds = [type(layer).__name__ for layer in network[1:8]]
    assert kinds == ["Conv2d", "BatchNorm2d", "ReLU", "Conv2d", "MaxPool", "BatchNorm2d", "ReLU"]
    assert [tuple(w.shape[:2]) for w in weights_of(network)] == [(4, 1), (4, 4), (8, 4), (8, 8), (10, 32)]
    assert built({"model.convolutions": 1})[0] == built({})[0] != config
    with pytest.raises(UserError, match=r"model\.convolutions"):
        built({"model": {"name": "mlp", "convolutions": 2}})


@pytest.mark.parametrize("shape", [(64, 576), (576, 64), (3, 16, 100)])
def test_orthogonalizing_through_the_gram_matrix_changes_only_the_rounding(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, -4, shape[-2])[:, None]
    torch.testing.assert_close(orthogonalize(matrix), orthogonalize(matrix.double()).float(), atol=1e-3, rtol=0)


def test_parameter_counts():
    assert sum(p.numel() for p in built({"regularizers.batch_norm": True}, (28, 28, 1))[1].parameters()) == 104_426
    assert sum(p.numel() for p in built({"model.name": "vgg16"}, (224, 224, 3), 1000)[1].parameters()) == 138_357_544


@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet"])
def test_no_hidden_batch_norm_and_a_signal_that_survives_depth(name):
    _, network = built({"model": {"name": name, "width": 64 if name == "mlp" else 16, "depth": 8}})
    assert not any("Norm" in type(layer).__name__ for layer in network.modules())
    assert 0.05 < network[:-1](torch.randn(64, 1, 8, 8)).square().mean().sqrt() < 10


def test_a_model_too_large_for_memory_is_refused():
    with pytest.raises(UserError, match="GB of memory"):
        train(DIGITS, {"model.width": 1_000_000})


@pytest.mark.parametrize("side", [(7, 7), (5, 6), (4, 9)])
def test_trimming_a_convolution_changes_nothing_after_pooling(side):
    ours, x = TrimmedConv(4, 6, 3, padding=1), torch.randn(3, 4, *side)
    torch.testing.assert_close(F.max_pool2d(ours(x), 2), F.max_pool2d(nn.Conv2d.forward(ours, x), 2))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("side", [(6, 8), (7, 5)])
def test_pairwise_pooling_equals_torchs(side, dtype):
    x = torch.randperm(256)[:192].sub(128).repeat(3)[: 12 * side[0] * side[1]].view(3, 4, *side)  # no ties
    x = x.to(dtype, memory_format=torch.channels_last).requires_grad_()
    ours, theirs = _Pairwise.apply(x).relu_(), F.max_pool2d(x, 2).relu()
    gradient = torch.randn_like(theirs)
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(pooled, x, gradient)[0] for pooled in (ours, theirs)))
    flat = torch.ones(1, 1, 2, 2, dtype=dtype, requires_grad=True)
    assert torch.autograd.grad(_Pairwise.apply(flat).sum(), flat)[0].sum() == 1  # a tie has one winner


def test_the_degree_10_polynomial_overfits_and_l2_cures_it():
    from conftest import ROOT

    plain, cured = (train(ROOT / "configs/polynomial.yaml", {"regularizers.l2": l2}) for l2 in (0, 0.01))
    assert (plain.diagnosis.verdict, cured.diagnosis.verdict) == ("overfitting", "good_fit")
    errors = [plain.last.train["rmse"], cured.last.train["rmse"], cured.last.val["rmse"], plain.last.val["rmse"]]
    assert all(a < b for a, b in pairwise(errors))
