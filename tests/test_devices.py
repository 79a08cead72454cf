"""Choosing a device, with stand-ins for accelerators that are listed but do not work."""

import pytest
import torch
from conftest import train

from regcli import UserError
from regcli.engine import device_check
from regcli.engine.device import choose_device, full_float32


@pytest.fixture
def listed_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    device_check.why_unusable.cache_clear()
    yield
    device_check.why_unusable.cache_clear()


def test_a_missing_device_is_refused():
    with pytest.raises(UserError, match="cuda"):
        train(device="cuda:63")


@pytest.mark.parametrize(
    ("change", "reason"),
    [(lambda t: t * 1.001, None), (lambda t: t.flip(list(range(t.ndim))), "other results"), (lambda t: 1 / 0, "fails")],
)
def test_auto_takes_only_a_device_that_agrees_with_the_cpu(listed_mps, monkeypatch, caplog, change, reason):
    on_cpu = device_check.tiny_step("cpu")
    monkeypatch.setattr(device_check, "tiny_step", lambda name: on_cpu if name == "cpu" else list(map(change, on_cpu)))
    assert choose_device("auto").type == ("cpu" if reason else "mps")
    if reason:
        assert reason in caplog.text
        with pytest.raises(UserError, match=reason):
            choose_device("mps")


def test_the_callers_tf32_setting_is_suspended_and_restored():
    conv, rnn = torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    before = conv.fp32_precision, rnn.fp32_precision
    conv.fp32_precision, rnn.fp32_precision = "tf32", "ieee"  # now the older switch, allow_tf32, cannot be read
    try:
        with full_float32(torch.device("cuda")):
            assert conv.fp32_precision == "ieee"
        assert (train().status, conv.fp32_precision) == ("done", "tf32")
    finally:
        conv.fp32_precision, rnn.fp32_precision = before
