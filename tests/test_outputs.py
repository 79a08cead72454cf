"""`--output` replaces only what regcli wrote as that kind of output, and never the data or a run's files."""

from pathlib import Path

import pytest
from conftest import cli, people, train, write_images, write_table

import regcli
from regcli import UserError


@pytest.fixture
def run():
    return train(
        {"data": {"source": "table", "path": write_table(people()), "target": "label"}, "train": {"epochs": 1}}
    )


@pytest.mark.parametrize(
    ("command", "name"), [(regcli.compare, "a.csv"), (regcli.compare, "a.md"), (regcli.report, "a.html")]
)
def test_a_file_of_the_users_needs_force_and_regclis_own_does_not(run, command, name):
    Path(name).write_text("mine")
    with pytest.raises(UserError, match="--force"):
        command("runs", output=name)
    assert Path(name).read_text() == "mine"
    command("runs", output=name, force=True)
    written = Path(name).read_bytes()
    command("runs", output=name)
    assert Path(name).read_bytes() == written != b"mine"


def test_not_even_force_replaces_the_data_or_a_runs_file(run):
    for file in (Path("table.csv"), Path(run.path, "metrics.csv")):
        before = file.read_bytes()
        with pytest.raises(UserError, match=r"is the input data|belongs to a run"):
            regcli.compare("runs", output=file, force=True)
        assert file.read_bytes() == before
    with pytest.raises(UserError, match="belongs to a run"):
        regcli.compare("runs", output=Path(run.path, "metrics.new.csv"))
    config = {"data": {"source": "folder", "path": write_images("photos")}}
    with pytest.raises(UserError, match="is the input data"):
        regcli.preview(config, output="photos/cats/0_0.png", force=True)
    for _ in range(2):
        regcli.preview(config, output="preview.png")


def test_one_kind_of_output_does_not_replace_another(run):
    regcli.compare("runs", output="out.csv")
    assert "--force" in cli("predict", run.path, "table.csv", "--output", "out.csv", status=2).stderr
    cli("predict", run.path, "table.csv", "--output", "out.csv", "--force")
    cli("predict", run.path, "table.csv", "--output", "out.csv")
    assert Path("out.csv").read_text().startswith("input,")
