"""Tables as people, Windows and spreadsheets save them."""

import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import dataset, people, train, write_table

from regcli import UserError

ROWS = people()


def table(path="table.csv", target="label", **more):
    return dataset(source="table", path=path, target=target, **more)


def each_cell(change, column=None):
    return [
        ROWS[0],
        *([change(cell) if cell and column in (None, n) else cell for n, cell in enumerate(row)] for row in ROWS[1:]),
    ]


def german(cell):
    return f"{float(cell):,.1f}".translate(str.maketrans(",.", ".,"))


VARIANTS = {
    "semicolons": (ROWS, {"delimiter": ";"}),
    "tabs": (ROWS, {"delimiter": "\t"}),
    "spaces after commas": (ROWS, {"delimiter": ", "}),
    "decimal commas": (each_cell(lambda cell: cell.replace(".", ",")), {"delimiter": ";"}),
    "quoted decimal commas": (each_cell(lambda cell: f'"{cell.replace(".", ",")}"'), {}),
    "thousands": (each_cell(lambda cell: f'"${float(cell):,.2f}"', 2), {}),
    "german thousands": (each_cell(german, 2), {"delimiter": ";"}),
    "windows": (ROWS, {"newline": "\r\n", "encoding": "cp1252"}),
    "old mac": (ROWS, {"newline": "\r"}),
    "byte-order mark": (ROWS, {"encoding": "utf-8-sig"}),
    "unicode text": (ROWS, {"encoding": "utf-16", "delimiter": "\t"}),
    "title": ([["Survey, spring"], [], *ROWS], {}),
    "padded title": ([["Survey", "", "", "", ""], [""] * 5, *ROWS], {"delimiter": ";"}),
    "separator hint": ([["sep=;"], *ROWS], {"delimiter": ";"}),
    "empty rows and columns": ([["", *row[:2], "", *row[2:], ""] for some in ROWS for row in (some, [""] * 5)], {}),
    "names in another case": ([[f" {name.upper()} " for name in ROWS[0]], *ROWS[1:]], {}),
    "footer": ([*ROWS, ["Total", "204", "9", "", ""], ["Source: a survey"]], {}),
    "joined files": ([*ROWS[:50], ROWS[0], *ROWS[50:]], {}),
    "words for gaps": (
        [[cell or ["NA", "?", "-", "unknown"][n % 4] for cell in row] for n, row in enumerate(ROWS)],
        {},
    ),
    "retyped labels": (
        [[*row[:3], *(cell.upper() if n % 9 == 5 else cell for cell in row[3:])] for n, row in enumerate(ROWS)],
        {},
    ),
}


def assert_same(found, clean):
    assert found.preprocessing.classes == clean.preprocessing.classes
    assert [column.categories for column in found.preprocessing.columns] == [
        column.categories for column in clean.preprocessing.columns
    ]
    for split in ("train", "val", "test"):
        np.testing.assert_allclose(getattr(found, split).x, getattr(clean, split).x, atol=1e-6)
        np.testing.assert_array_equal(getattr(found, split).y, getattr(clean, split).y)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_same_result_as_the_clean_file(name):
    rows, options = VARIANTS[name]
    assert_same(table(write_table(rows, "variant.csv", **options)), table(write_table(ROWS)))


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_binary_formats(suffix):
    frame = pl.read_csv(write_table(ROWS))
    frame.write_parquet("t.parquet") if suffix == "parquet" else frame.write_excel("t.xlsx", position="B3")
    assert_same(table(f"t.{suffix}"), table())


def test_what_the_clean_file_gives():
    data = table(write_table(ROWS))
    assert [name for column in data.preprocessing.columns for name in column.features] == [
        "height",
        "height is missing",
        "income",
        "city=köln",
        "city=lyon",
        "city=oslo",
    ]
    income = np.array([float(ROWS[row + 1][2]) for row in data.train.groups])
    np.testing.assert_allclose(data.train.x[:, 2], (income - income.mean()) / income.std(), atol=1e-6)
    assert any("id (an id)" in note for note in data.notes)


def test_no_header_loses_no_row():
    assert_same(table(write_table(ROWS[1:], "bare.csv"), "column5"), table(write_table(ROWS)))
    with pytest.raises(UserError, match="no header row"):
        table("bare.csv")


def test_labels_that_yaml_or_a_parser_would_change():
    rows = [["x", "no"], *([str(n / 7), ["010", "no", "None", "10"][n % 4]] for n in range(40))]
    assert sorted(table(write_table(rows), "no").preprocessing.classes) == ["010", "10", "None", "no"]


def test_a_measurement_with_the_name_of_an_id_is_an_input():
    data = table(write_table([["id", "no", "index", "on", "label"], *ROWS[1:]]))
    assert [column.name for column in data.preprocessing.columns] == ["no", "index", "on"]


def test_useless_columns_and_rows_are_left_out_and_named():
    rows = [
        [*ROWS[0], "name", "same"],
        *([*row, f"Person {chr(65 + n % 26)}{'e' * (n // 26)}", "1"] for n, row in enumerate(ROWS[1:])),
    ]
    rows[5][4] = rows[6][4] = ""
    data = table(write_table(rows))
    assert sum(data.sizes.values()) == 118
    assert all(said in " ".join(data.notes) for said in ("2 rows", "name (names or free text)", "same (constant)"))
    assert [column.name for column in table(columns=["ID", "city"]).preprocessing.columns] == ["id", "city"]


def test_ratings_state_their_task():
    write_table([["x", "stars"], *([str(n / 7), str(3 + n % 6)] for n in range(90))])
    assert table(target="stars").preprocessing.classes == list("345678")
    assert "data.task=regression" in table(target="stars").notes[0]
    assert table(target="stars", task="regression").preprocessing.target_mean == pytest.approx([5.5], abs=0.2)


def test_repeated_rows_stay_in_one_split_unless_they_are_its_nature():
    data = table(write_table([ROWS[0], *([str(n), *row[1:]] for n, row in enumerate(ROWS[1:] * 3))]))
    assert not {row.tobytes() for row in data.train.x} & {row.tobytes() for row in np.vstack([data.val.x, data.test.x])}
    few = table(
        write_table([["a", "b", "label"], *([str(n % 2), str(n // 2 % 2), str(n % 4 // 3)] for n in range(200))])
    )
    assert few.sizes == {"train": 140, "val": 30, "test": 30}


def dated(spelling, days=range(100)):
    start = datetime.date(2023, 1, 1)
    return write_table(
        [
            ["day", "label"],
            *([f'"{start + datetime.timedelta(day):{spelling}}"', str(n * 0.37)] for n, day in enumerate(days)),
        ]
    )


@pytest.mark.parametrize(
    "spelling",
    [
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%Y/%m/%d",
        "%d-%b-%Y",
        "%B %d, %Y",
        "%Y-%m-%dT%H:%M:%SZ",
        "%m/%d/%Y %I:%M %p",
    ],
)
def test_dates(spelling):
    clean = table(dated("%Y-%m-%d"), time="day")
    assert clean.train.x[:, 0].max() < clean.val.x[:, 0].min() < clean.test.x[:, 0].min()
    assert_same(table(dated(spelling), time="day"), clean)
    assert any("split at random" in note for note in table().notes)


def test_ambiguity_is_never_guessed():
    with pytest.raises(UserError, match=r"table.csv:3: .*data.date_order"):
        table(dated("%d/%m/%Y", range(12)))
    assert table(date_order="dmy").preprocessing.columns[0].date_order == "dmy"
    write_table([["x", "label"], *([f"{1 + n % 7},{100 + 13 * n}", "ab"[n % 2]] for n in range(40))], delimiter=";")
    with pytest.raises(UserError, match=r"table.csv:2: .*data.decimal"):
        table()
    assert table(decimal=",").preprocessing.mean[0] < 10 < table(decimal=".").preprocessing.mean[0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "empty"),
        (ROWS[:1], "no rows"),
        ([*ROWS[:70], [*ROWS[70], "extra"], *ROWS[71:]], "table.csv:71: .*more values"),
        ([*ROWS[:70], ["1", "2", "3", '"Oslo', "no"], *ROWS[71:]], "table.csv:71: .*quotation mark"),
        (
            [*ROWS[:70], ["70", "1.7 m", "3", "Oslo", "no"], *ROWS[71:]],
            'table.csv:71: "1.7 m" in column "height" is not a number',
        ),
        ([[*row, row[4]] for row in ROWS], 'two columns called "label"'),
        ([[*ROWS[0][:4], "lable"], *ROWS[1:]], 'Did you mean "lable"'),
    ],
)
def test_a_broken_table_names_its_cause(rows, message):
    with pytest.raises(UserError, match=message):
        table(write_table(rows))


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx", "npz"])
def test_other_bytes_are_refused(suffix):
    Path(f"junk.{suffix}").write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(UserError, match="junk"):
        dataset(source="arrays", path="junk.npz") if suffix == "npz" else table(f"junk.{suffix}")


def test_many_categories_give_few_inputs():
    data = table(write_table([["shop", "label"], *([f"s{n % 500}", "ab"[n % 3 % 2]] for n in range(5000))]))
    assert data.preprocessing.shape == (101,)  # the commonest, and one code for the others


def test_validation_data_that_is_the_training_data_is_refused():
    with pytest.raises(UserError, match="Every train example is also in the val data"):
        table(write_table(ROWS), val=write_table(ROWS, "copy.csv", ";"))


@pytest.mark.parametrize(
    ("file", "target", "metric", "least"),
    [
        ("titanic.csv", "Survived", "accuracy", 0.78),
        ("california_housing.csv", "median_house_value", "r2", 0.70),
        ("penguins.csv", "species", "accuracy", 0.95),
        ("wdbc.data", "column2", "accuracy", 0.93),
        ("winequality-red.csv", "quality", "accuracy", 0.5),
    ],
)
def test_real_tables_train_as_published(real_data, file, target, metric, least):
    config = {"data": {"source": "table", "path": str(real_data / "tables" / file), "target": target}}
    assert np.mean([train(config, {"data.split_seed": seed}).best.test[metric] for seed in range(5)]) >= least
