"""Properties of splits, subsets and fitted preprocessing."""

import numpy as np
import pytest
from conftest import dataset, people, train, weights, write_table
from hypothesis import given
from hypothesis import strategies as st

from regcli import UserError
from regcli.config.data import Data
from regcli.data.examples import Examples
from regcli.data.splits import split_rows


def examples(y, duplicates=None, groups=None, times=None):
    return {"train": Examples(np.zeros((len(y), 1)), np.asarray(y), "", "", duplicates, groups, times)}


def split(parts, **settings):
    return split_rows(parts, Data(source="arrays", **settings), [])


@given(
    st.lists(st.integers(1, 150), min_size=2, max_size=6).filter(lambda counts: sum(counts) > 30),
    st.integers(0, 99),
    st.sampled_from([0.1, 0.15, 0.3]),
)
def test_splits_are_disjoint_complete_and_stratified(counts, seed, share):
    y = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts)), counts))
    rows = split(examples(y), val=share, test=share, split_seed=seed)
    assert sorted(np.concatenate(list(rows.values()))) == list(range(len(y)))
    assert set(y[rows["train"]]) == set(y)
    for name in ("val", "test"):
        assert abs(len(rows[name]) - share * len(y)) <= 1
        assert np.abs(np.bincount(y[rows[name]], minlength=len(counts)) - share * np.array(counts)).max() <= 2.5


@given(st.integers(0, 999), st.booleans())
def test_groups_and_twins_stay_together(seed, regression):
    random = np.random.default_rng(seed)
    duplicates, groups = random.integers(3000, size=200), random.integers(90, size=200)
    rows = split(
        examples(random.normal(size=(200, 1)) if regression else random.integers(3, size=200), duplicates, groups),
        split_seed=seed,
    )
    for tie in (duplicates, groups):
        assert sum(len(set(tie[some])) for some in rows.values()) == len(set(tie))


@given(st.integers(0, 99), st.integers(2, 7))
def test_folds_cover_all_but_the_test_data_once(seed, folds):
    y = np.random.default_rng(seed).integers(2, size=100)
    each = [split(examples(y), folds=folds, fold=fold, split_seed=seed) for fold in range(folds)]
    assert sorted(np.concatenate([each[0]["test"], *(rows["val"] for rows in each)])) == list(range(100))
    for rows in each:
        assert np.array_equal(rows["test"], split(examples(y), split_seed=seed)["test"])
        assert len(set(rows["train"]) | set(rows["val"])) == len(rows["train"]) + len(rows["val"]) == 85


def test_the_future_is_held_out():
    times = np.random.default_rng(0).integers(40, size=200).astype(float)
    rows = split_rows(examples(np.arange(200) % 2, times=times), Data(source="table", time="day"), [])
    assert times[rows["train"]].max() < times[rows["val"]].min() <= times[rows["val"]].max() < times[rows["test"]].min()


def test_subsets_nest_and_leave_the_held_out_sets_alone():
    small, large, other_seed = (
        dataset(source="digits", **more) for more in ({"limit": 50}, {"limit": 300}, {"limit": 50, "split_seed": 1})
    )
    assert set(small.train.rows) < set(large.train.rows)
    assert np.bincount(small.train.y).tolist() == [5] * 10
    assert np.array_equal(small.val.rows, large.val.rows)
    assert small.split_id == large.split_id != other_seed.split_id


def test_label_noise_changes_that_share_of_training_labels_only():
    clean, noisy = dataset(source="digits", limit=500), dataset(source="digits", limit=500, label_noise=0.2)
    assert (clean.train.y != noisy.train.y).sum() == 100
    assert np.array_equal(clean.val.y, noisy.val.y)


@pytest.mark.parametrize("seed", range(4))
def test_held_out_rows_change_no_preprocessing_and_test_rows_no_weight(seed):
    rows = people(seed=seed)
    data = {"source": "table", "path": write_table(rows), "target": "label", "split_seed": seed}
    config = {"data": data, "train": {"epochs": 8}, "regularizers": {"early_stopping": 2, "batch_norm": True}}
    before, first = dataset(**data), train(config)
    for held_out in (before.test, before.val):
        for row in held_out.groups:  # every row is its own group
            rows[row + 1][1:4] = ["", str(1e6 + row), "Atlantis"]
        write_table(rows)
        assert dataset(**data).preprocessing == before.preprocessing
        if held_out is before.test:
            second = train(config)
            assert second.best.test != first.best.test
            assert (weights(second), second.epochs, second.diagnosis.causes) == (
                weights(first),
                first.epochs,
                first.diagnosis.causes,
            )


def test_rare_and_uneven_classes():
    np.savez("a.npz", x=np.random.default_rng(0).normal(size=(203, 2)), y=["common"] * 200 + ["pair"] * 2 + ["single"])
    data = dataset(source="arrays", path="a.npz")
    assert set(data.train.y) == {0, 1, 2}
    assert data.default_metric == "balanced_accuracy"
    assert any("single" in note for note in data.notes)


def test_too_few_examples_are_refused():
    np.savez("a.npz", x=[[0.0], [1.0]], y=["a", "b"])
    with pytest.raises(UserError, match="too few"):
        dataset(source="arrays", path="a.npz")
