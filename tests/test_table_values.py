"""What the cells of a table mean: encodings, types, missing values, outliers and targets."""

import bz2
import datetime
import gzip
import io
import lzma
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from conftest import dataset, people, write_table
from test_tables import assert_same, table

from regcli import UserError
from regcli.data.scaling import fit_rows, scale_rows, unscale_feature
from regcli.data.tables.anomalies import find_missing_codes

N = 300
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(15, 6, N).round(2), RANDOM.normal(50, 5, N).round(2)


def frame(name="table.csv", **columns):
    pl.DataFrame({"x": X, "label": Y} | columns, nan_to_null=True).write_csv(name)
    return name


def kinds(data):
    return {column.name: column.kind for column in data.preprocessing.columns}


def found(data):
    return [(finding.kind, finding.column) for finding in data.findings]


@pytest.mark.parametrize("encoding", [None, "cp1251"])
@pytest.mark.parametrize("word", ["≥65", "€", "é", "×2", "😀"])
def test_valid_utf8_is_read_as_utf8(word, encoding):
    data = table(frame(age=["<40", "40-64", word] * 100), encoding=encoding)
    assert word in data.preprocessing.columns[1].categories


@pytest.mark.parametrize("suffix", ["csv.gz", "csv.bz2", "csv.xz", "zip"])
def test_compressed_files(suffix):
    content = Path(write_table(people())).read_bytes()
    if suffix == "zip":
        with zipfile.ZipFile("t.zip", "w") as archive:
            archive.writestr("data/t.csv", content)
            archive.writestr("__MACOSX/data/._t.csv", "x")
    else:
        Path(f"t.{suffix}").write_bytes({"csv.gz": gzip, "csv.bz2": bz2, "csv.xz": lzma}[suffix].compress(content))
    assert_same(table(f"t.{suffix}"), table())
    Path(f"t.{suffix}").write_bytes(Path(f"t.{suffix}").read_bytes()[:-50])
    with pytest.raises(UserError, match="Cannot read"):
        table(f"t.{suffix}")


def test_workbooks_keep_their_precision_and_the_data_sheet_is_read():
    tiny, hours = X * 1e-11, RANDOM.integers(1, 60, N)
    with xlsxwriter.Workbook("t.xlsx") as book:
        book.add_worksheet("Notes").write_column(0, 0, ["Field", "x", "label"])
        for name, rows in (("Old", 2 * N), ("Data", N)):
            sheet = book.add_worksheet(name)
            sheet.write_row(0, 0, ["x", "label", "took"])
            sheet.write_column(1, 0, np.resize(tiny, rows))
            sheet.write_column(1, 1, np.resize(Y, rows))
            sheet.write_column(1, 2, np.resize(hours / 24, rows), book.add_format({"num_format": "[h]:mm"}))
        book.get_worksheet_by_name("Old").hide()
    data = table("t.xlsx")
    assert_same(data, table(frame(x=tiny, took=hours * 3600)))
    assert all(word in data.notes[0] for word in ('"Notes"', '"Old"', "data.sheet"))
    assert sum(table("t.xlsx", sheet="old").sizes.values()) == 2 * N
    with pytest.raises(UserError, match='Did you mean "Data"'):
        table("t.xlsx", sheet="Dta")


def test_files_that_expand_hugely_are_refused_or_read(monkeypatch):
    with xlsxwriter.Workbook("far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "label"])
        sheet.write("XFD1048576", " ")
    with pytest.raises(UserError, match=r"XFD1048576.*limit"):
        table("far.xlsx")
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**9,)})
    with zipfile.ZipFile("big.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(UserError, match="declares 8,000,000,000 bytes"):
        dataset(source="arrays", path="big.npz")

    monkeypatch.setattr("regcli.resources.memory", lambda: 4_000_000)
    pl.DataFrame({"x": X, "label": Y}).with_columns(note=pl.lit("a" * 100_000)).write_parquet("note.parquet")
    assert kinds(table("note.parquet")) == {"x": "number"}
    pl.DataFrame({"label": np.zeros(100_000)}).write_parquet("long.parquet")
    Path("long.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 500_000))
    for name in ("long.parquet", "long.csv.gz"):
        with pytest.raises(UserError, match="The limit is"):
            table(name)


@pytest.mark.parametrize("column", ["x", "label"])
def test_a_code_for_missing_gives_the_same_data_as_a_blank(column):
    values, gap = {"x": X, "label": Y}[column], np.arange(N) % 20 == 0
    blank = table(frame("blank.csv", **{column: np.where(gap, np.nan, values)}))
    coded = table(frame(**{column: np.where(gap, -9999, values)}))
    for data in (coded, table(missing=[-9999]), table(missing={column.upper(): "-9999"})):
        np.testing.assert_array_equal(data.train.x, blank.train.x)
        np.testing.assert_array_equal(data.train.y, blank.train.y)
    assert found(coded) == [("missing_code", column)]
    assert ("missing_code", column) not in found(table(missing=[]))


@pytest.mark.parametrize(
    ("values", "as_input", "as_target"),
    [
        (np.r_[RANDOM.integers(2, 700, 500), [-200] * 4000], [-200], [-200]),
        (np.r_[RANDOM.integers(18, 90, 500), [998] * 3, [999] * 9, [-9999] * 2], [-9999, 998, 999], [-9999, 998, 999]),
        (np.r_[RANDOM.integers(1, 6, 500), [99] * 9], [99], [99]),
        (np.r_[RANDOM.normal(1000, 5, 500), [0] * 50], [0], []),  # a target of 0 is a real outcome
        (np.r_[RANDOM.integers(0, 100, 500), [99] * 50], [], []),
        (RANDOM.integers(-1, 30, 500), [], []),
        (RANDOM.choice([-1, 0, 1], 500), [], []),
        (RANDOM.choice([1, 10, 100, 1000], 500), [], []),
        (RANDOM.choice([9, 19, 29, 49, 99], 500), [], []),  # prices
    ],
)
def test_which_values_are_codes(values, as_input, as_target):
    assert find_missing_codes(values * 1.0) == as_input
    assert find_missing_codes(values * 1.0, is_target=True) == as_target


def test_na_among_abbreviations_is_ambiguous():
    regions = ["EU", "NA", "APAC"] * 100
    with pytest.raises(UserError, match=r'"NA" may mean missing.*data\.missing'):
        table(frame(label=regions))
    assert table(missing=[]).preprocessing.classes == ["APAC", "EU", "NA"]
    assert table(missing=["NA"]).preprocessing.classes == ["APAC", "EU"]
    assert any('"NA" may mean' in note for note in table(frame(region=regions)).notes)


@pytest.mark.parametrize("wrong", [400, 9_999_999, 1e39, np.inf])
@pytest.mark.parametrize("row", [3, 4, 5])
def test_one_wrong_cell_is_named_and_flattens_nothing(wrong, row):
    data = table(frame(x=np.where(np.arange(N) == row, wrong, X)))
    quartiles = np.quantile(data.train.x[:, 0], [0.25, 0.75])
    assert np.diff(quartiles) > 1.1  # 1.35 for a clean normal column
    assert found(data) == [("outlier", "x")]
    assert f"line {row + 2}" in data.findings[0].text


def test_a_mistyped_target_is_left_out():
    data = table(frame(label=np.where(np.arange(N) == 3, 5e6, Y)))
    assert (sum(data.sizes.values()), found(data)) == (N - 1, [("outlier", "label")])
    assert data.preprocessing.target_std[0] == pytest.approx(5, rel=0.2)


def test_scaling_suits_every_shape_of_column():
    normal = RANDOM.normal(size=2000)
    rare = RANDOM.random(2000)
    x = np.stack([normal, np.exp(3 * normal), (rare < 0.002) * 1.0, (rare < 0.05) * np.exp(2 * normal), normal * 0], 1)
    preprocessing = fit_rows(x)
    scaled = scale_rows(x, preprocessing)
    np.testing.assert_allclose(scaled[:, 0], (normal - normal.mean()) / normal.std(), atol=1e-6)
    assert np.corrcoef(scaled[:, 1], normal)[0, 1] > 0.95
    assert np.abs(scaled).max() < 10
    assert np.median(scaled[rare < 0.05, 3]) - scaled[:, 3].min() > 0.5
    for place in range(5):
        np.testing.assert_allclose(unscale_feature(scaled[:, place], place, preprocessing), x[:, place], 1e-3, 1e-5)


def test_codes_are_categories_and_types_override_any_column():
    codes = RANDOM.integers(1, 20, N) * 77
    frame(area=[f"{code:05d}" for code in codes], zip=codes, rooms=codes)
    assert kinds(table()) == {"x": "number", "area": "category", "zip": "category", "rooms": "number"}
    data = table(types={"Area": "number", "rooms": "category"}, exclude=["zip", "X"])
    assert kinds(data) == {"area": "number", "rooms": "category"}
    with pytest.raises(UserError, match=r'data\.types.*Did you mean "rooms"'):
        table(types={"room": "number"})
    stored = pl.DataFrame({"rooms": codes, "label": Y})
    stored.with_columns(pl.col("rooms").cast(pl.String).cast(pl.Categorical)).write_parquet("t.parquet")
    assert kinds(table("t.parquet")) == {"rooms": "category"}


@pytest.mark.parametrize("spelling", ["%H:%M", "%H.%M.%S", "%I:%M %p", "%H:%M:%S+02:00", "parquet"])
def test_a_time_of_day_gives_its_phase(spelling):
    minutes = np.random.default_rng(0).permutation(1440)[:N]
    times = [datetime.time(*divmod(minute, 60)) for minute in minutes]
    if spelling == "parquet":
        pl.DataFrame({"x": times, "label": Y}).write_parquet("t.parquet")
    data = table("t.parquet" if spelling == "parquet" else frame(x=[f"{time:{spelling}}" for time in times]))
    np.testing.assert_allclose(data.train.x[:, 1], np.sin(2 * np.pi * minutes[data.train.groups] / 1440), atol=1e-5)


@pytest.mark.parametrize("spelling", ["clock", "python", "units", "iso", "parquet"])
def test_a_duration_is_a_number(spelling):
    seconds = np.random.default_rng(0).integers(1, 200_000, N) + 0.25
    spell = {
        "clock": lambda s: f"{s // 3600:.0f}:{s // 60 % 60:02.0f}:{s % 60:05.2f}",
        "python": lambda s: str(datetime.timedelta(seconds=s)),
        "units": lambda s: f"{s // 3600:.0f}h {s // 60 % 60:.0f}min {s % 60}s",
        "iso": lambda s: f"PT{s // 60:.0f}M{s % 60}S",
    }.get(spelling)
    pl.DataFrame({"x": [datetime.timedelta(seconds=s) for s in seconds], "label": Y}).write_parquet("t.parquet")
    data = table(frame(x=[spell(s) for s in seconds]) if spell else "t.parquet")
    assert kinds(data) == {"x": "duration"}
    assert data.preprocessing.mean == pytest.approx(table(frame("clean.csv", x=seconds)).preprocessing.mean, abs=1e-6)


def test_a_time_stamp_keeps_the_clock_as_written():
    stamps = [f"2024-03-{1 + n % 28:02d}T{n % 24:02d}:{n % 59:02d}:00" for n in range(N)]
    offsets = [stamp + ["+02:00", "-0500", "Z"][n % 3] for n, stamp in enumerate(stamps)]
    assert_same(table(frame("offsets.csv", x=offsets)), table(frame(x=stamps)))


def test_numbers_can_be_declared_dates():
    days = [datetime.date(2024, 3, 1) + datetime.timedelta(n) for n in range(N)]
    clean = table(frame("clean.csv", x=days))
    for spelt in ([f"{day:%Y%m%d}" for day in days], 45352 + np.arange(N)):
        assert_same(table(frame(x=spelt), types={"x": "date"}), clean)
    with pytest.raises(UserError, match=r"not a date.*data\.types"):
        table(frame(x=["red", "blue"] * 150), types={"x": "date"})


def test_labels_spelt_differently_in_two_files():
    frame(label=[">50K", "<=50K"] * 150)
    dotted = table(test=frame("test.csv", x=X + 0.001, label=[">50K.", "<=50K."] * 150))
    assert [dotted.preprocessing.classes[n] for n in dotted.test.y[:2]] == [">50K", "<=50K"]
    with pytest.raises(UserError, match=r"data\.labels"):
        table(test=frame("test.csv", x=X + 0.001, label=["rich", "<=50K"] * 150))
    np.testing.assert_array_equal(table(test="test.csv", labels={"Rich": ">50K"}).test.y, dotted.test.y)


def test_several_labels_in_a_cell_are_refused_but_phrases_are_not():
    with pytest.raises(UserError, match="multi-label"):
        table(frame(label=["road", "river", "wood", "road river", "wood road", "river wood"] * 50))
    phrases = ["very bad", "bad", "good", "very good", "not good", "not bad"]
    assert len(table(frame(label=phrases * 50)).preprocessing.classes) == 6


def test_many_whole_numbers_are_classes_only_if_marked_so():
    codes = np.arange(N) % 30
    assert len(table(frame(class_id=codes), "class_id").preprocessing.classes) == 30
    assert not table(frame(visits=codes), "visits").preprocessing.classes
    np.savez("a.npz", x=X, y=codes)
    assert len(dataset(source="arrays", path="a.npz").preprocessing.classes) == 30


def test_only_a_positive_long_tailed_target_is_logged():
    prices = np.exp(X / 4)
    data = table(frame(label=prices))
    logs = np.log(prices[data.train.groups])
    assert ("skew", "label") in found(data)
    assert data.preprocessing.target_mean[0] == pytest.approx(logs.mean(), abs=0.2)
    assert table(target_transform="none").preprocessing.target_transform == "none"
    with_zero = table(test=frame("test.csv", x=X + 0.001, label=prices * (np.arange(N) > 0)))
    assert with_zero.preprocessing.target_transform == "log"
    assert np.isfinite(with_zero.test.y).all()
    for other in (Y, prices - 10):
        assert table(frame(label=other)).preprocessing.target_transform == "none"
    with pytest.raises(UserError, match="positive"):
        table(target_transform="log")
