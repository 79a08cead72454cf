"""ablate on real runs."""

from pathlib import Path

import numpy as np
import pytest
from conftest import DIGITS, people, write_table

import regcli
from regcli.regularizers import REGULARIZERS
from regcli.reporting.conclusions import conclude
from regcli.store.folder import RunFolder
from regcli.studies.budget import plan_stages
from regcli.studies.design import Design
from regcli.studies.strengths import scale_strength

HERE = {"workers": 1, "device": "cpu"}
NOISY = {
    "data": {"source": "digits", "limit": 300, "label_noise": 0.4, "val": 0.3},
    "model": {"name": "mlp"},
    "train": {"epochs": 60},
}
OWN_NETWORK = """
from torch import nn

def net(shape, outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Dropout(0.95), nn.Linear(16, outputs))
"""


def results_in(folder):
    return [RunFolder(file.parent).read_result() for file in Path(folder).glob("*/result.json")]


def test_ablate_tells_a_regularizer_that_helps_from_one_that_does_nothing():
    study = regcli.ablate(NOISY, {"regularizers": {"early_stopping": True, "l1": 1e-12}}, seeds=5, **HERE)
    verdicts = {(effect.remedy, effect.mode): effect.verdict for effect in study.effects}
    assert verdicts == {
        (name, mode): verdict
        for name, verdict in (("early_stopping", "helps"), ("l1", "negligible"))
        for mode in ("alone", "left_out")
    }
    assert (len(results_in(study.path)), study.folds) == (20, None)
    last = [result.last.val["accuracy"] for result in results_in(study.path) if not result.config["regularizers"]]
    assert study.scores["none"] == pytest.approx(np.mean(last))
    for summary in study.regularizers:
        assert summary.average.mean == pytest.approx(
            np.mean([e.mean for e in study.effects if e.remedy == summary.name])
        )
    helping, idle = conclude(study)
    assert helping.startswith("early_stopping improves accuracy by")
    assert idle.startswith("l1 1e-12 changes accuracy by less than")


def test_ablate_tries_what_fits_and_folds_small_data():
    config = {
        "data": {"source": "table", "path": write_table(people()), "target": "label"},
        "model": {"width": 4},
        "train": {"epochs": 1},
    }
    study = regcli.ablate(config, seeds=5, **HERE)
    assert {effect.remedy for effect in study.effects} == set(REGULARIZERS) - {
        "cutmix",
        "stochastic_depth",
        "domain_randomization",
    }
    pilot_seeds, scoring_seeds = ({run.seed for run in results_in(Path(study.path, name))} for name in ("pilot", ""))
    assert pilot_seeds and pilot_seeds.isdisjoint(scoring_seeds)
    assert {group.runs for group in regcli.compare(study.path).groups} <= {5, 10}  # the pilot runs are not ranked
    leader = [RunFolder(Path(study.path) / name).read_result() for name in study.leader]
    assert sum(result.examples["val"] for result in leader) == 120 - leader[0].examples["test"]
    assert {effect.verdict for effect in regcli.ablate(config, {"regularizers.l2": 10}, seeds=1, **HERE).effects} == {
        "inconclusive"
    }


def test_a_diverged_seed_counts_against_its_arm():
    study = regcli.ablate(
        NOISY, {"regularizers.l2": 1e6, "train.optimizer": "sgd", "train.epochs": 10}, seeds=5, **HERE
    )
    assert (study.status, study.effects[0].verdict, study.effects[0].diverged) == ("done", "hurts", 5)


def test_a_strength_that_the_config_does_not_give_is_chosen_to_suit_the_data():
    plugin = """
import regcli

class Crush(regcli.Regularizer):
    "Pulls all weights to zero."
    strength: float = 0.3

    def penalty(self, weight):
        return self.strength * weight.square()
"""
    Path("mine.py").write_text(plugin)
    config = DIGITS | {"plugins": ["mine.py"], "train": {"epochs": 3, "learning_rate": 0.03}}
    with pytest.MonkeyPatch.context() as patch:  # only the plugin, to keep this quick
        patch.setattr("regcli.studies.ablate.applicable_regularizers", lambda _, kinds: {"crush": kinds["crush"]()})
        (summary,) = regcli.ablate(config, {"data.val": 0.3}, seeds=2, **HERE).regularizers
    assert (summary.name, summary.source, summary.setting) == ("crush", "pilot", 0.03)


def test_a_regularizer_that_hurts_is_tried_weaker_and_an_interaction_is_named():
    regularizers = {"early_stopping": True, "l2": 3.0}
    study = regcli.ablate(NOISY, {"regularizers": regularizers, "model.width": 64}, seeds=5, **HERE)
    stopping, l2 = study.regularizers
    assert (l2.average.verdict, l2.weaker.setting < 0.1, stopping.weaker) == ("hurts", True, None)
    assert l2.weaker.mean > l2.average.mean + 0.3
    assert "A weaker one" in conclude(study)[-1]
    alone, left_out = (effect for effect in study.effects if effect.remedy == "early_stopping")
    assert stopping.interaction.mean == pytest.approx(left_out.mean - alone.mean)


def test_the_budget_sets_the_work_and_the_same_command_gives_the_same_findings():
    config = DIGITS | {"regularizers": {"dropout": 0.1}}
    short, again = (regcli.ablate(config, minutes=0.005, runs=runs, **HERE) for runs in ("one", "two"))
    assert short.model_dump_json(exclude={"path"}) == again.model_dump_json(exclude={"path"})
    longer = regcli.ablate(config, minutes=0.015, runs="one", **HERE)
    assert (longer.path, longer.replicates > short.replicates) == (short.path, True)
    for minutes in (0, -1, float("nan"), float("inf")):
        with pytest.raises(regcli.UserError, match="--minutes"):
            regcli.ablate(config, minutes=minutes)


def test_stages():
    folds = Design(5, 5)
    assert plan_stages(folds, 2.9, None) == [5, 10, 20]
    assert plan_stages(folds, 0.01, None) == [10, 20, 40, 80]
    assert plan_stages(folds, 1000, None) == [5]
    assert plan_stages(folds, 1000, 50) == [3]
    assert plan_stages(folds, 1000, 1, fewest=5) == [5]


def test_a_weaker_setting_is_weaker_for_every_kind_of_strength():
    def weaker(name, setting):
        scaled = scale_strength(REGULARIZERS[name].model_validate(setting), -1)
        return scaled and scaled.model_dump()

    assert [weaker("l2", 0.01), weaker("dropout", 0.5), weaker("max_norm", 2.0)] == [0.001, 0.25, 4]
    assert weaker("augmentation", {"rotate": 10, "flip": 0.5}) == {"rotate": 5, "flip": 0.25}
    assert [weaker(name, True) for name in ("batch_norm", "ema", "early_stopping")] == [None] * 3


def test_the_dropout_inside_a_users_network_is_ablated():
    Path("net.py").write_text(OWN_NETWORK)
    config = {"data": {"source": "digits", "limit": 300, "val": 0.3}, "train": {"epochs": 4, "learning_rate": 0.03}}
    study = regcli.ablate(config, {"model": "net.py:net", "regularizers.l2": 1e-9}, seeds=4, **HERE)
    dropout = next(summary for summary in study.regularizers if summary.name == "dropout")
    assert (dropout.source, dropout.setting, dropout.average.verdict) == ("network", 0.95, "hurts")
    assert dropout.weaker.setting < 0.95
    Path("plain.py").write_text(OWN_NETWORK.replace("nn.Dropout(0.95)", "nn.Identity()"))
    plain = regcli.train(config, {"model": "plain.py:net"}, seeds=4, **HERE)
    assert study.scores["none"] == pytest.approx(np.mean([result.last.val["accuracy"] for result in plain]))
