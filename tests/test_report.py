import html
import io
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import DIGITS, ROOT, train, write_images
from rich.console import Console

import regcli
from regcli.cli.screen import Screen
from regcli.reporting.tables import comparison_tables, score_table
from regcli.store.folder import RunFolder
from regcli.store.records import Finding

HERE = {"workers": 1, "seeds": 2}
# Chromium's window cannot be as narrow as a phone, so the page is measured in a frame.
FRAME = """<iframe src="report.html" width="{}" style="border: 0" onload="const page = this.contentDocument;
document.body.textContent = ['measured', page.documentElement.scrollWidth, page.scripts.length, page.images.length,
[...page.images].filter(image => image.naturalWidth).length].join(' ')"></iframe>"""


def figures():
    return re.findall(r'<img alt="(.*?)"', Path("report.html").read_text())


def test_a_run_leads_with_its_conclusion():
    result = train(DIGITS, {"train.epochs": 80, "data.limit": 30, "model.width": 128})
    regcli.report(result.path, output="report.html", figures="figures", figure_format="png")
    assert re.search(r'class="lead">(.*?)\.', Path("report.html").read_text())[1] == "The model overfits"
    assert figures() == ["loss", "accuracy", "sparsity", "confusion", "mistakes", "calibration", "weights", "layers"]
    assert [file.read_bytes()[1:4] for file in Path("figures").iterdir()] == [b"PNG"] * 8
    regcli.report(train(ROOT / "configs/polynomial.yaml", {"train.epochs": 20}).path, output="report.html")
    assert "fit" in figures()


def test_figures_replace_no_file_of_the_users_and_findings_come_first():
    result = train()
    finding = Finding(kind="leak", column="price", text="The column price restates the target.")
    RunFolder(Path(result.path)).write_result(result.model_copy(update={"findings": [finding]}))
    Path("figures").mkdir()
    Path("figures/02-accuracy.svg").write_text("mine")
    with pytest.raises(regcli.UserError, match=r"--figures: .*02-accuracy\.svg exists"):
        regcli.report(result.path, output="report.html", figures="figures")
    assert [file.read_text() for file in Path("figures").iterdir()] == ["mine"]
    regcli.report(result.path, output="report.html", figures="figures", force=True)
    regcli.report(result.path, output="report.html", figures="figures")  # its own figures may be replaced
    page = Path("report.html").read_text()
    assert page.index(finding.text) < page.index('class="lead"')
    assert not re.search(r"<h\d>[^<]*[0-9a-f]{6}", page)


def test_tables_split_no_word_or_interval_at_80_columns():
    header = [
        "#",
        "name",
        "runs",
        "balanced accuracy",
        "95% interval",
        "gap",
        "test",
        "verdict",
        "settings that differ",
    ]
    settings = "learning_rate=0.003 dropout=0.3 label_smoothing=0.1 early_stopping=on batch_norm=on optimizer=adamw"
    row = ["12", "cats_and_dogs (tune, 40 trials)", "20", "77.2%", "72.1% to 82.3%", "+12.5", "75.0%", "inconclusive"]
    screen = Screen()
    screen.console = Console(file=io.StringIO(), width=80, force_terminal=True, color_system=None)
    screen.table(header, [[*row, settings]], (0, 2, 3, 4, 5, 6))
    shown = screen.console.file.getvalue()
    assert max(map(len, shown.splitlines())) <= 80
    assert "72.1% to 82.3%" in shown
    assert set(" ".join([*row, settings]).split()) <= set(shown.split())


def test_train_and_compare_show_the_same_corrected_score():
    result = train()
    table, (ranking,) = score_table(result), comparison_tables(regcli.compare(result.path))
    assert table.rows[0][table.header.index("bias-corrected validation")] == ranking.rows[0][3]
    assert ranking.title.startswith("Bias-corrected validation accuracy")


def test_a_whole_folder_in_a_browser():
    data = {"source": "folder", "path": write_images("photos", classes=("<script>alert(1)", "$x^$"))}
    train({"name": "<script>alert(2)</script>", "data": data, "train": {"epochs": 2}})
    train(DIGITS, {"train.optimizer": "sgd", "train.learning_rate": 1e20})
    regcli.ablate(DIGITS, {"regularizers": {"l2": 0.01, "dropout": 0.2}}, **HERE)
    regcli.sweep(DIGITS, "data.limit", [20, 80], **HERE)
    regcli.tune(DIGITS, trials=4, **HERE)
    regcli.report("runs", output="report.html")
    page = Path("report.html").read_text()
    assert {"ranking", "effects-alone", "effects-left_out", "sweep", "last-epoch", "search", "settings-1"} <= set(
        figures()
    )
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
