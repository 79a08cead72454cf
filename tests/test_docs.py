"""The manual stays true."""

import glob
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml
from conftest import ROOT, cli, write_images

import regcli
from regcli.config.load import load
from regcli.reporting.reference import json_schema, reference

SMALL = {
    "train": ["train.epochs=2"],
    "ablate": ["train.epochs=2", "--seeds", "1", "--workers", "1"],
    "tune": ["train.epochs=2", "--trials", "2", "--seeds", "1", "--workers", "1"],
}
SMALL["diagnose"] = ["train.epochs=2", "--minutes", "0.1", "--workers", "1"]
SMALL["sweep"] = SMALL["ablate"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["README.md", "docs/walkthrough.md"])
def test_the_commands_run_at_a_small_size(page):
    shutil.copytree(ROOT / "configs", "configs")
    for seed, folder in enumerate(
        ["photos", "new_photos", "data/cats_and_dogs/train", "data/cats_and_dogs/validation"]
    ):
        write_images(folder, 12, seed=seed)
    commands = [
        shlex.split(line, comments=True)[1:]
        for block in blocks(page, "sh")
        for line in block.splitlines()
        if line.startswith("regcli ")
    ]
    assert len(commands) >= 6
    for command, *arguments in commands:
        expanded = [path for argument in arguments for path in glob.glob(argument) or [argument]]  # noqa: PTH207
        assert cli(command, *expanded, *SMALL.get(command, [])).stdout


def test_the_python_examples_run():
    exec(blocks("docs/runs.md", "python")[0], found := {})
    assert found["model"].classes == list("0123456789")
    Path("net.py").write_text(blocks("docs/models.md", "python")[0])
    assert regcli.train({"data": "digits", "model": "net.py:net", "train": {"epochs": 1}})[0].status == "done"
    assert (
        len(
            load({"data": "digits"} | yaml.safe_load(blocks("docs/studies.md", "yaml")[0].replace("off:", "'off':")))[
                0
            ].tune.space
        )
        == 3
    )


def test_the_plugin_example_runs():
    Path("mine.py").write_text(blocks("docs/plugins.md", "python")[0])
    Path("config.yaml").write_text(blocks("docs/plugins.md", "yaml")[0])
    (result,) = regcli.train("config.yaml", {"train.epochs": 1, "data.limit": 100})
    assert (result.status, result.config["regularizers"]) == ("done", {"crush": 0.1})


def test_the_schema_allows_other_regularizers_only_with_plugins():
    import jsonschema

    config = {"data": "digits", "regularizers": {"crush": 0.1}}
    jsonschema.validate(config | {"plugins": ["mine.py"]}, json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config, json_schema())


def test_the_schema_allows_a_data_function():
    import jsonschema

    for data in ("mine.py:load", {"source": "mine.py:load", "folds": 5}, {"path": "mine.py:load"}):
        jsonschema.validate({"data": data}, json_schema())
    for data in ({"source": "mine.py"}, {"path": "rows.npz"}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"data": data}, json_schema())


def test_generated_pages_are_current():
    assert (ROOT / "docs/config.md").read_text() == reference(), "run `make docs`"
    assert json.loads((ROOT / "docs/config.schema.json").read_text()) == json.loads(json.dumps(json_schema())), (
        "run `make docs`"
    )


@pytest.mark.parametrize("file", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda file: file.stem)
def test_shipped_configs_load_and_fit_the_schema(file):
    import jsonschema

    assert load(file)[0].name == file.stem
    jsonschema.validate(yaml.safe_load(file.read_text()), json_schema())


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
