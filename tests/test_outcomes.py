"""Arms and figures read every kind of stored outcome: logged targets, sparse outputs and diverged runs."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from regcli.analysis.arms import Arm, rank_arms
from regcli.analysis.metrics import sparse_outputs
from regcli.reporting.run_figures import run_figures
from regcli.store.folder import RunFolder
from regcli.store.records import Result, Snapshot


def stored_run(name, outputs, y, *, fold=0, classes=0, status="done", loss=None, mean=(), std=(), log=False):
    folder = RunFolder(Path(name))
    folder.path.mkdir()
    arrays = {"val.y": y, "val.groups": np.arange(len(y)) + fold * len(y), "target_log": np.array([log])}
    arrays |= {"target_mean": np.array(mean, float), "target_std": np.array(std, float)}
    if outputs is not None:
        arrays |= {f"val.{epoch}": outputs for epoch in ("best", "crossed", "last")}
    folder.write_outcomes(arrays)
    folder.write_history([{"epoch": 1, "train_loss": 1, "val_loss": 1, "weight_norm": 1}])
    return Result(
        status=status,
        path=name,
        name=name,
        seed=0,
        metric="loss",
        epochs=1,
        classes=[str(number) for number in range(classes)],
        examples={"val": len(y)},
        best=Snapshot(epoch=1, train={}, val={}, test={}),
        config={"data": {"source": "arrays", "fold": fold}, "model": {}, "train": {"epochs": 1, "loss": loss}},
        data_id="",
        split_id="",
        code_id="",
    )


def regression_run(name, predicted, actual, mean, std, log=False, **more):
    outputs, y = (((np.log(values) if log else values)[:, None] - mean) / std for values in (predicted, actual))
    return stored_run(name, outputs, y, mean=[mean], std=[std], log=log, **more)


ACTUAL = np.exp(np.random.default_rng(0).normal(5, 1, 40))
PREDICTED = ACTUAL * np.exp(np.random.default_rng(1).normal(0, 0.2, 40))


@pytest.mark.parametrize("second_is_logged", [True, False])
def test_logged_targets_are_scored_and_drawn_in_their_own_units(second_is_logged):
    first = regression_run("a", PREDICTED[:20], ACTUAL[:20], 5.1, 0.9, log=True)
    second = regression_run("b", PREDICTED[20:], ACTUAL[20:], 4.8, 1.2, log=second_is_logged, fold=1)
    assert Arm([first, second]).score("mae") == pytest.approx(np.abs(PREDICTED - ACTUAL).mean())
    (drawing,) = (drawing for drawing in run_figures(first) if drawing.name == "predictions")
    np.testing.assert_allclose(drawing.figure.axes[0].lines[0].get_xydata(), np.c_[ACTUAL, PREDICTED][:20])


def test_losses_are_compared_on_one_scale_or_not_at_all():
    plain = Arm([regression_run("plain", PREDICTED, ACTUAL, 200, 100)])
    wider = Arm([regression_run("wider", PREDICTED, ACTUAL, 150, 400)])
    assert wider.against(plain, "rmse", None, 1).loss.mean == pytest.approx(0, abs=1e-9)
    absolute = Arm([regression_run("absolute", PREDICTED, ACTUAL, 200, 100, loss="mae")])
    assert absolute.against(plain, "rmse", None, 1).loss is None
    assert absolute.score("loss") > plain.score("loss")
    assert rank_arms([absolute, plain], "rmse") == [0, 1]  # a tie, which the lower loss must not break


def test_sparse_outputs_give_the_scores_of_the_logits():
    random = np.random.default_rng(0)
    y = random.integers(300, size=200)
    logits = random.normal(size=(200, 300)) + 3 * np.eye(300)[y]
    result = stored_run("sparse", sparse_outputs(logits, y), y, classes=300)
    assert Arm([result]).score("accuracy") == np.mean(logits.argmax(1) == y)
    cross_entropy = np.log(np.exp(logits).sum(1)) - logits[np.arange(200), y]
    assert Arm([result]).score("loss") == pytest.approx(cross_entropy.mean(), rel=1e-5)
    assert {"confusion", "calibration"} <= {drawing.name for drawing in run_figures(result)}


def test_the_blind_guess_over_many_classes_stays_small():
    result = stored_run("diverged", None, np.arange(5000), classes=5000, status="diverged")
    tracemalloc.start()
    arm = Arm([result])
    scores = arm.score("accuracy"), arm.score("loss")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores == pytest.approx((1 / 5000, np.log(5000)))
    assert peak < 5e6  # dense logits would take 200 MB
