"""Runs and studies that a release wrote keep opening, and keep their predictions."""

import json

import numpy as np
import pytest
from conftest import ROOT

import regcli

STORED, INPUTS = ROOT / "tests/formats/1", ROOT / "tests/formats/inputs"
PREDICTIONS = json.loads((INPUTS / "predictions.json").read_text())  # as the release gave them


def test_format_1_opens_whole():
    comparison = regcli.compare(STORED)
    assert (len(comparison.groups), comparison.problems) == (10, [])
    for folder in STORED.glob("*-*-*"):  # the studies
        assert regcli.compare(folder).problems == []
    assert regcli.report(STORED, output="report.html") == []
    np.savez("new.npz", x=[-0.5, 0.5])
    values = regcli.load(STORED / "curve-1dc961124ec3").predict("new.npz").values
    np.testing.assert_allclose(values.ravel(), [-1, 1], atol=0.3)


@pytest.mark.parametrize("name", PREDICTIONS)
def test_format_1_gives_the_same_predictions(name):
    source = PREDICTIONS[name].get("model")
    values = (
        regcli.load(STORED / name, model=source and str(INPUTS / source))
        .predict(INPUTS / PREDICTIONS[name]["input"])
        .values
    )
    np.testing.assert_allclose(values, PREDICTIONS[name]["values"], rtol=1e-4, atol=1e-6)
