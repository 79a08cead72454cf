"""Other tools' logs: reading them, and the verdict on their curves."""

import json
import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import DIGITS, train

import regcli
from regcli import UserError
from regcli.cli.log_diagnosis import show_log_diagnosis
from regcli.cli.screen import Screen
from regcli.data.logs import is_log
from regcli.data.logs.reading import read_log
from regcli.store.folder import RunFolder
from regcli.studies.log_diagnosis import diagnose_log

EPOCHS = np.arange(1, 31)
TRAIN = np.round(np.exp(-EPOCHS / 6), 4).tolist()
VAL = np.round(0.5 + (np.log(EPOCHS / 8) ** 2) / 6, 4).tolist()  # lowest at epoch 8
CURVES = list(zip(range(30), TRAIN, VAL))


def write(name, lines, encoding="utf-8"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes("\n".join(lines).encode(encoding))
    return name


def write_csv(header, row, name="log.csv", **options):
    return write(name, [header, *(row(*point) for point in CURVES)], **options)


def write_events(folder, scalars):
    from tensorboard.summary import Writer

    writer = Writer(folder)
    for tag, value, step in scalars:
        writer.add_scalar(tag, value, step)
    writer.close()


def write_keras_events():
    pytest.importorskip("tensorboard")
    write_events("tb/train", [("epoch_loss", t, e) for e, t, _ in CURVES])
    write_events("tb/validation", [("epoch_loss", v, e) for e, _, v in CURVES])
    return "tb"


def write_torch_events():
    pytest.importorskip("tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter("tb") as writer:
        for epoch, loss, val_loss in CURVES:
            for tag, value in (("Loss/train", loss), ("Loss/val", val_loss), ("epoch", epoch)):
                writer.add_scalar(tag, value, 50 * epoch + 49)
    (file,) = Path("tb").iterdir()
    file.write_bytes(file.read_bytes() + b"\xff\0\0\0\0\0\0\0cut off")
    return file


def write_trainer_state():
    rows = []
    for epoch, loss, val_loss in CURVES:
        rows += [{"epoch": epoch + part, "step": int(10 * (epoch + part)), "loss": loss} for part in (0.5, 1)]
        rows.append({"epoch": epoch + 1, "step": 10 * epoch + 10, "eval_loss": val_loss, "eval_runtime": 1})
    rows.append({"epoch": 30, "step": 300, "train_loss": 9.0, "train_runtime": 1})
    rows.append({"epoch": 30, "step": 300, "eval_loss": 0.01, "eval_runtime": 1})
    write("out/checkpoint-90/trainer_state.json", [json.dumps({"log_history": rows[:27]})])
    write("out/checkpoint-300/trainer_state.json", [json.dumps({"log_history": rows}, indent=1)])
    return "out"


def lightning_rows(epoch, loss, val_loss):
    step = 100 * epoch + 99
    return f"{epoch},{step - 50},,7,\n,{step},,,\n{epoch},{step},,,{val_loss}\n{epoch},{step},{loss},,"


def import_polars():
    import polars

    return polars


FORMS = {
    "keras": lambda: write_csv("epoch,loss,val_loss", lambda e, t, v: f"{e},{t},{v}"),
    "no epochs": lambda: write_csv(",Train Loss,Validation Loss", lambda e, t, v: f"{e},{t},{v}"),
    "counted from 1": lambda: write_csv("Epoch\ttrainLoss\tvalLoss", lambda e, t, v: f"{e + 1}\t{t}\t{v}", "a.tsv"),
    "test columns": lambda: write_csv("epoch,train_loss,test_loss", lambda e, t, v: f"{e},{t},{v}"),
    "bare names": lambda: write_csv("train,val", lambda e, t, v: f"{t},{v}"),
    "spreadsheet": lambda: write_csv(
        '"epoch";"loss";"val_loss"\r', lambda e, t, v: f"{e};{t};{v}\r".replace(".", ","), encoding="utf-8-sig"
    ),
    "utf-16": lambda: write_csv("epoch,loss,val_loss", lambda e, t, v: f"{e},{t},{v}", encoding="utf-16"),
    "sorted by loss": lambda: write(
        "a.csv", ["epoch,loss,val_loss", *(f"{e},{t},{v}" for e, t, v in sorted(CURVES, key=lambda row: row[2]))]
    ),
    "a row for each split": lambda: write_csv("epoch,phase,loss", lambda e, t, v: f"{e},train,{t}\n{e},val,{v}"),
    "lightning": lambda: write_csv("epoch,step,train_loss_epoch,train_loss_step,val_loss", lightning_rows),
    "appended fits": lambda: write_csv(
        "epoch,train_loss,valid_loss,time\n0,5.5,00:12",
        lambda e, t, v: "epoch,train_loss,valid_loss,time\n" * (e % 5 == 0) + f"{e % 5},{t},{v},00:14",
    ),
    "a fresh start": lambda: write_csv("epoch,loss,val_loss\n0,0.9,1\n1,0.1,0.1", lambda e, t, v: f"{e},{t},{v}"),
    "resumed": lambda: write_csv(
        "epoch,loss,val_loss", lambda e, t, v: "20,0.1,0.1\n21,0.1,0.1\n" * (e == 20) + f"{e},{t},{v}"
    ),
    "one epoch a fit": lambda: write_csv("epoch,loss,val_loss", lambda e, t, v: f"0,{t},{v}"),
    "printed by keras": lambda: write_csv(
        "", lambda e, t, v: f"Epoch {e + 1}/30\n1/9 - loss: 3\r9/9 [===] - 1s - loss: {t} - val_loss: {v}", "out.txt"
    ),
    "json lines": lambda: write_csv("", lambda e, t, v: json.dumps({"train_loss": t, "val_loss": v}), "a.jsonl"),
    "json history": lambda: write("a.json", [json.dumps({"loss": TRAIN, "val_loss": VAL})]),
    "hugging face": write_trainer_state,
    "keras events": write_keras_events,
    "torch events": write_torch_events,
    "mapping": lambda: {"loss": TRAIN, "val_loss": np.array(VAL)},
    "a loss for each step": lambda: {"train_losses": np.repeat(TRAIN, 40), "val_losses": VAL},
    "history": lambda: SimpleNamespace(history={"loss": TRAIN, "val_loss": VAL}),
    "frame": lambda: import_polars().DataFrame({"loss": TRAIN, "val_loss": VAL}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_one_log_gives_the_same_curves(form):
    source = FORMS[form]()
    assert is_log(source)
    log, diagnosis = read_log(source), diagnose_log(source)
    assert log.epochs.tolist() == EPOCHS.tolist()
    assert (log.loss.train, log.loss.val) == (pytest.approx(TRAIN), pytest.approx(VAL))
    assert (diagnosis.verdict, diagnosis.best_epoch, diagnosis.wasted) == ("overfitting", 8, 22)
    assert [cause.cause for cause in diagnosis.causes] == ["trained too long"]


def test_configs_and_runs_are_not_logs():
    write("config.json", [json.dumps({"data": {"source": "digits", "val": 0.2}, "train": {"loss": "mae"}})])
    write("runs/a/metrics.csv", ["epoch,train_loss"])
    write("runs/a/preprocessing.json", ["{}"])
    write("runs/summary.csv", ["name,val_loss"])
    others = [None, DIGITS, {"train": {"epochs": 3}}, "a.yaml", "config.json", "runs", "runs/a", "data.path=a.csv"]
    assert [source for source in others if is_log(source)] == []


@pytest.mark.parametrize(
    ("log", "verdict"),
    [
        ({"loss": [1, 0.9, 0.8, 0.7, 0.6], "val_loss": [1, 0.9, 0.8, 0.7, 0.6]}, "still_improving"),
        ({"loss": 0.2 + np.exp(-EPOCHS / 3), "val_loss": 0.22 + np.exp(-EPOCHS / 3)}, "good_fit"),
        ({"loss": np.exp(-EPOCHS / 3) - 5, "val_loss": np.exp(-EPOCHS / 3) - 5}, "good_fit"),
        ({"loss": [2.31] + [2.3] * 9, "val_loss": [2.3] * 10}, "underfitting"),
        ({"acc": [60, 90, 99, 100, 100], "val_acc": [60, 75, 77, 77, 77]}, "overfitting"),
        ({"loss": [1, 0.5, 4, math.nan], "val_loss": [1, 0.6, 5, math.nan]}, "diverged"),
        ({"loss": [1, 3, 90, 4000], "val_loss": [1, 9, 200, 9000]}, "diverged"),
        ({"loss": [math.nan] * 3, "val_loss": [math.nan] * 3}, "diverged"),
        ({"loss": TRAIN[:7], "val_loss": [math.nan, 1, math.nan, 0.8, math.nan, 0.6, math.nan]}, "still_improving"),
        ({"loss": [400, 3] + [2.3] * 6, "val_loss": [50, 9, 30, 2.3, 14, 2.4, 60, 70]}, "underfitting"),
        ({"loss": [400, 3] + [2.3] * 6, "val_loss": [2.3] * 8}, "inconclusive"),
        ({"loss": TRAIN}, "inconclusive"),
        ({"loss": [0.5], "val_loss": [0.5]}, "inconclusive"),
    ],
)
def test_verdicts_on_curves_of_known_shape(log, verdict):
    diagnosis = diagnose_log(log)
    assert diagnosis.verdict == verdict
    assert json.loads(diagnosis.model_dump_json(), parse_constant=pytest.fail)["verdict"] == verdict
    show_log_diagnosis(Screen(), diagnosis)


def test_jitter_is_not_overfitting():
    random = np.random.default_rng(0)
    settled = 0.4 + np.exp(-np.arange(60) / 5)
    logs = ({"loss": settled, "val_loss": settled * random.lognormal(0, 0.1, 60)} for _ in range(100))
    assert sum(diagnose_log(log).verdict == "overfitting" for log in logs) <= 5


def test_losses_of_different_kinds_are_not_compared():
    falling = 1 + 5 * np.exp(-EPOCHS / 3)
    diagnosis = diagnose_log({"train_loss": falling / 300, "val_loss": falling})
    assert diagnosis.verdict == "good_fit"
    assert "scales differ" in diagnosis.limits[0]


def test_a_validation_loss_that_may_have_two_softmaxes_is_not_used():
    header = "  epoch,  train/loss,  metrics/accuracy_top1,  val/loss"
    log = read_log(write_csv(header, lambda e, t, v: f"  {e + 1},  {t},  {0.9 - t / 3},  {v}"))
    assert (log.tool, log.loss.val) == ("Ultralytics", None)
    assert log.score.val == pytest.approx(0.9 - np.array(TRAIN) / 3)


def test_a_closing_test_score_is_not_validation():
    rows = ["epoch,train_loss,test_loss", *(f"{e},{t}," for e, t, _ in CURVES), "30,,0.5"]
    diagnosis = diagnose_log(write("a.csv", rows))
    assert (diagnosis.verdict, diagnosis.best_epoch) == ("inconclusive", None)


def test_a_long_log_keeps_its_exact_best_point():
    steps = np.arange(1, 50_001)
    diagnosis = diagnose_log({"step": 10 * steps, "loss": 1 / steps, "val_loss": 1 + np.abs(steps - 12_345) / 2e4})
    assert (diagnosis.verdict, diagnosis.best_step, diagnosis.best_epoch) == ("overfitting", 123_450, None)
    assert len(diagnosis.positions) <= 1001


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"epoch,loss,val_loss\n", "no column of numbers"),
        (b"age,fare\n1,2\n", "age, fare.*regcli init"),
        (b'{"log_history": [{"loss": 1},\n', "a.csv:1: this is not valid JSON"),
        (b'{"log_history": 3}', "holds no curves"),
        (b"\x89PNG\0\0\0\x81\x8d", "is not text"),
        (b'{"loss": [1, 2, 3, 4, 5], "val_loss": [1, 2, 3]}', "cannot be lined up"),
    ],
)
def test_what_is_not_a_log_is_refused_with_the_reason(content, message):
    Path("a.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        diagnose_log("a.csv")


@pytest.mark.parametrize(
    ("overrides", "verdict"),
    [
        ({"data.label_noise": 0.4, "model.width": 128, "train.epochs": 60}, "overfitting"),
        ({"train.epochs": 4}, "still_improving"),
        ({"model.width": 1, "train.epochs": 60, "train.learning_rate": 0.02}, "underfitting"),
        ({"train.optimizer": "sgd", "train.learning_rate": 1e12}, "diverged"),
    ],
)
def test_the_log_of_a_run_in_a_known_condition(overrides, verdict):
    history = RunFolder(Path(train(DIGITS, overrides).path)).read_history()
    names = {"loss": "running_loss", "val_loss": "val_loss", "acc": "train_accuracy", "val_acc": "val_accuracy"}
    assert diagnose_log({name: [row[key] for row in history] for name, key in names.items()}).verdict == verdict


@pytest.mark.parametrize(
    ("name", "best_epoch", "last_epoch"),
    [
        ("fastai_appended.csv", 8, 200),
        ("hf_imdb.json", 3, 3),
        ("hf_irrigation.json", 2.38, 3),
        ("keras_emotion.log", 11, 17),
        ("keras_flowers_transfer.csv", 15, 20),
        ("keras_loss_only.csv", 31, 156),
        ("lightning_images.csv", 5, 5),
        ("lightning_validation_only.csv", 10, 10),
        ("timm_resnet50_bce.csv", 107, 110),
        ("ultralytics_classify.csv", 9, 19),
        ("ultralytics_detect_old.csv", 25, 25),
    ],
)
def test_real_logs(real_data, name, best_epoch, last_epoch):
    diagnosis = diagnose_log(real_data / "logs" / name)
    assert (diagnosis.best_epoch, diagnosis.best_epoch + diagnosis.wasted) == (best_epoch, last_epoch)
    assert (diagnosis.verdict == "overfitting") == name.startswith("fastai")


def test_the_screen_names_the_best_epoch_and_keeps_names_as_text(capsys):
    log = write_csv("epoch,loss,val_loss", lambda e, t, v: f"{e},{t},{v}", "[red]\x1b]0;.csv")
    show_log_diagnosis(Screen(), diagnose_log(log))
    shown = capsys.readouterr().out
    assert all(
        words in shown for words in ("[red]", "★", "epoch 8 of 30 (epoch 7 in the log)", "22 epochs", "untested")
    )
    assert "\x1b" not in shown


def test_a_log_is_diagnosed_without_torch():
    code = "import sys; from regcli.studies.log_diagnosis import *; diagnose_log(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, FORMS["keras"]()], text=True).split()
    assert not {"torch", "sklearn", "scipy", "matplotlib"} & set(modules)


def test_a_report_takes_logs_together_with_runs():
    logs = [
        write_csv("epoch,loss,val_loss", lambda e, t, v: f"{e},{t},{v}", f"{name}/log.csv") for name in ("<b>", "c")
    ]
    run = train()
    problems = regcli.report(*logs, write("empty.csv", []), "runs", output="report.html")
    page = Path("report.html").read_text()
    assert problems == ["empty.csv is empty."]
    expected = ("2 of the 2 logs show overfitting", "&lt;b&gt;/log.csv", "epoch 8 of 30", run.diagnosis.summary)
    assert [words for words in expected if words not in page] == []
