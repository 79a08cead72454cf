import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import DIGITS, ROOT, train, write_images

import regcli

HERE = {"workers": 1, "seeds": 2}
# Chromium's window cannot be as narrow as a phone, so the page is measured in a frame.
FRAME = """<iframe src="report.html" width="{}" style="border: 0" onload="const page = this.contentDocument;
document.body.textContent = ['measured', page.documentElement.scrollWidth, page.scripts.length, page.images.length,
[...page.images].filter(image => image.naturalWidth).length].join(' ')"></iframe>"""


def figures():
    return re.findall(r'<img alt="(.*?)"', Path("report.html").read_text())


def test_a_run_leads_with_its_conclusion():
    regcli.report(
        train(DIGITS, {"train.epochs": 80, "data.label_noise": 0.4, "model.width": 128}).path,
        output="report.html",
        figures="figures",
        figure_format="png",
    )
    assert re.search(r'class="lead">(.*?)\.', Path("report.html").read_text())[1] == "The model overfits"
    assert figures() == ["loss", "accuracy", "confusion", "mistakes", "calibration", "weights", "layers"]
    assert [file.read_bytes()[1:4] for file in Path("figures").iterdir()] == [b"PNG"] * 7
    regcli.report(train(ROOT / "configs/polynomial.yaml", {"train.epochs": 20}).path, output="report.html")
    assert "fit" in figures()


def test_a_whole_folder_in_a_browser():
    data = {"source": "folder", "path": write_images("photos", classes=("<script>alert(1)", "$x^$"))}
    train({"name": "<script>alert(2)</script>", "data": data, "train": {"epochs": 2}})
    train(DIGITS, {"train.optimizer": "sgd", "train.learning_rate": 1e20})
    regcli.ablate(DIGITS, {"regularizers": {"l2": 0.01, "dropout": 0.2}}, **HERE)
    regcli.sweep(DIGITS, "data.limit", [20, 80], **HERE)
    regcli.tune(DIGITS, trials=4, **HERE)
    regcli.report("runs", output="report.html")
    page = Path("report.html").read_text()
    assert {"ranking", "effects-alone", "effects-left_out", "sweep", "search", "settings-1"} <= set(figures())
    assert html.escape("<script>alert(2)") in page
    assert not re.search(r'<script|(src|href)="(?!data:)', page)
    assert str(Path.cwd()) not in page

    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    flags += " --allow-file-access-from-files --user-data-dir=profile --dump-dom" + " --no-sandbox" * (
        os.geteuid() == 0
    )
    for width in (360, 1200):
        Path("frame.html").write_text(FRAME.format(width))
        shown = subprocess.run(
            [browser, *flags.split(), "--host-resolver-rules=MAP * ~NOTFOUND", Path("frame.html").resolve().as_uri()],
            capture_output=True,
            text=True,
            timeout=120,
        ).stdout
        scroll_width, *counts = map(int, re.search(r"measured (\d+) (\d+) (\d+) (\d+)", shown).groups())
        assert scroll_width <= width
        assert counts == [0, len(figures()), len(figures())]
