"""Data frames and CSV files as a model's inputs."""

import csv
import io
import os
import re
import subprocess
import sys
from decimal import Decimal

import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest

import sprat
from command import COMMAND, call, failure
from helpers import make_model, node
from ml_helpers import ml_model

INPUTS = {"age": np.float32, "home_dest": object, "_2nd": np.int64}
ECHO = make_model(
    [node("Identity", name, f"{name}!") for name in INPUTS],
    {name: (dtype, ["rows", 1]) for name, dtype in INPUTS.items()},
    [f"{name}!" for name in INPUTS],
)
MATRIX = make_model(node("Identity", "x"), {"x": (np.float32, ["rows", 3])})
COLUMNS = {
    "id": [7, 8],
    "2nd": [1, 2**60 + 1],
    "home.dest": ["Zürich, CH", None],
    "age": [None, 1.5],
}

libraries = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])


def echo(table, model=ECHO):
    return [y.ravel().tolist() for y in sprat.load(model.SerializeToString()).run(table).values()]


@libraries
def test_columns_are_matched_by_name_and_cast(frame):
    np.testing.assert_equal(
        echo(frame(COLUMNS)), [[np.nan, 1.5], ["Zürich, CH", ""], COLUMNS["2nd"]]
    )
    table = frame({" AGE": ["2.5", " "], "home_dest": [3.0, np.nan], "2nd": [4.0, 5.0]})
    np.testing.assert_equal(echo(table), [[2.5, np.nan], ["3", ""], [4, 5]])
    assert echo(frame(COLUMNS)[:0]) == [[], [], []]


def test_the_extension_types_of_pandas():
    table = pd.DataFrame(COLUMNS).astype(
        {"age": "Float64", "home.dest": "category", "2nd": "Int64"}
    )
    np.testing.assert_equal(echo(table), echo(pd.DataFrame(COLUMNS)))


@libraries
def test_a_lone_input_takes_all_columns(frame):
    assert echo(frame({"a": [1, 4], "b": [2.0, 5], "c": [True, False]}), MATRIX) == [
        [1, 2, 1, 4, 5, 0]
    ]
    with pytest.raises(sprat.Error, match="takes 3 columns.*has 4: 'id'"):
        echo(frame(COLUMNS), MATRIX)


@libraries
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"age": ["1", "old"]}, "column 'age', row 1: 'old' is not a number"),
        ({"2nd": [1, None]}, "column '2nd', row 1: the value is missing"),
        ({"2nd": [1.5, 2.0]}, "column '2nd', row 0: the value is 1.5"),
        ({"age": np.array([1, 2], "datetime64[ms]")}, "column 'age' holds"),
        ({"home dest": ["a", "b"]}, "all fit 'home_dest'"),
        ({"age": None}, "no column 'age'; its columns are 'id'"),
    ],
)
def test_bad_frames(frame, changes, message):
    with pytest.raises(sprat.Error, match=message):
        echo(frame({k: v for k, v in (COLUMNS | changes).items() if v is not None}))


CATEGORICALS = {
    "pandas": lambda: pd.Series([10, 20], dtype="category"),
    "polars": lambda: pl.Series(["10", "20"], dtype=pl.Categorical),
    "enum": lambda: pl.Series(["10", "20"], dtype=pl.Enum(["20", "10"])),
}


def echo_column(column, dtype):
    frame = pd.DataFrame if isinstance(column, pd.Series) else pl.DataFrame
    model = make_model(node("Identity", "x"), {"x": (dtype, ["rows"])})
    return echo(frame({"x": column}), model)[0]


@pytest.mark.parametrize("kind", CATEGORICALS)
def test_a_categorical_column_is_only_for_text(kind):
    column = CATEGORICALS[kind]()
    assert echo_column(column, object) == ["10", "20"]
    for dtype in (np.float32, np.int64):
        with pytest.raises(sprat.Error, match="column 'x' is categorical.*codes"):
            echo_column(column, dtype)
    with pytest.raises(sprat.Error, match="'x' is categorical"):
        echo({"x": column}, make_model(node("Identity", "x"), {"x": (np.int64, ["rows"])}))


BIG = 2**60 + 1


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([str(BIG), " 2.0"]),
        pd.Series([Decimal(BIG), Decimal("2.00")]),
        pd.Series([BIG, 2.0], dtype=object),
        pd.Series([np.int64(BIG), np.int8(2)], dtype=object),
        pl.Series([Decimal(BIG), Decimal(2)]),
        pl.Series([BIG, 2], dtype=pl.Int128),
    ],
)
def test_integers_keep_every_digit(column):
    assert echo_column(column, np.int64) == [BIG, 2]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([np.datetime64(5, "ns")], dtype=object),
        pd.Series([np.timedelta64(5, "ns")], dtype=object),
        pd.Series([np.complex64(1j)], dtype=object),
        pd.Series([Decimal("1.00000000000000000001")]),
        pd.Series([2**63], dtype=object),
        pd.Series(["1_0"]),
        pd.Series([" "]),
        pl.Series([{"a": 1}]),
    ],
)
def test_what_is_no_integer_is_refused(column):
    with pytest.raises(sprat.Error, match="column 'x'"):
        echo_column(column, np.int64)


def test_masked_elements_are_refused():
    x = np.ma.array(np.float32([[1, 2, 3]]))
    assert echo(x, MATRIX) == [[1, 2, 3]]
    x[0, 1] = np.ma.masked
    with pytest.raises(sprat.Error, match="'x' has masked elements"):
        echo(x, MATRIX)


def test_importing_sprat_imports_no_frame_library():
    code = "import sys, sprat; assert not {'pandas', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


# ---- CSV ----

CLEAN = 'id,2nd,home.dest,age\n7,1,"Zürich, CH",\n8,1152921504606846977,,1.5\n'
ECHOED = 'age!,home_dest!,_2nd!\nnan,"Zürich, CH",1\n1.5,"",1152921504606846977\n'


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def arguments(content, model=ECHO):
    onnx.save(model, "model.onnx")
    with open("rows.csv", "wb") as file:
        file.write(content if isinstance(content, bytes) else content.encode())
    return "run", "model.onnx", "--csv", "rows.csv"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        "Ages, by home\n,,,\n" + CLEAN,
        CLEAN.replace("home.dest,age", "Home Dest,AGE"),
        *(CLEAN.replace(",", mark).replace(f"{mark} CH", ", CH") for mark in ";\t|"),
        CLEAN.replace('",\n', '",NA\n').replace("7,1,", "7, 1.0 ,"),
    ],
)
def test_forms_of_one_table(content):
    assert call(*arguments(content)).stdout == ECHOED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("age", "agee"), "no column 'age'; did you mean 'agee'"),
        (CLEAN.replace("id", "home_dest").replace("2nd", "age"), "both fit 'age'"),
        (CLEAN.replace("1.5", "old"), "line 3, column 'age': 'old' is not a number"),
        (CLEAN.replace(", CH", "\nCH").replace("1.5", "0x1"), "line 4, column 'age'"),
        (CLEAN.replace("1.5", '"1,5"'), "--decimal-comma"),
        (CLEAN.replace("7,1,", "7,,"), "line 2, column '2nd': '' is a missing value"),
        (CLEAN.replace("7,1,", "7,1.5,"), "not a whole number"),
        (CLEAN.replace("8,", ""), "line 3: the row has 3 cells, where the first has 4"),
        (CLEAN + ",,,\n", "line 4: the row is empty"),
        (CLEAN + '9,1,"open,2\n', "line 4: a quote is left open"),
        (CLEAN + '9,1,"a"b,2\n', "line 4: a quote must enclose"),
        (CLEAN.encode("latin-1"), "line 2, column 'home.dest'.* is not UTF-8"),
        (CLEAN.encode("utf-16"), "is not UTF-8"),
        ("", "has no header"),
    ],
)
def test_bad_tables(content, message):
    assert re.search(message, failure(*arguments(content)))


def test_options_settle_what_is_ambiguous():
    commas = CLEAN.replace("1.5", '"1,5"') + ",,,\n"
    assert call(*arguments(commas), "--decimal-comma", "--empty-rows=skip").stdout == ECHOED
    scores = "y.0,y.1,y.2\n1,2,3\n"
    assert call(*arguments("Title\na;b;c\n1;2;3\n", MATRIX)).stdout == scores
    assert call(*arguments("0,1,2\n1,2,3\n", MATRIX)).stdout == scores
    assert "--no-header" in failure(*arguments("1,2,3\n", MATRIX))
    assert call(*arguments("1,2,3\n", MATRIX), "--no-header").stdout == scores
    wide = arguments("c,id,a,b\n3,x,1,2\n,,,\n", MATRIX)
    assert "takes 3 columns, but line 1 has 4" in failure(*wide)
    scored = call(*wide, "--columns=a,b,c", "--keep=id", "--empty-rows=score").stdout
    assert scored == 'id,y.0,y.1,y.2\nx,1,2,3\n"",nan,nan,nan\n'
    assert "overwrite" in failure(*wide, "--columns=a,b,c", "-o", "rows.csv", code=2)


def test_what_may_be_misread_is_pointed_out():
    assert "order: 'b', 'a', 'c'" in call(*arguments("b,a,c,\n1,2,3,\n", MATRIX)).stderr
    padded = arguments(CLEAN.replace("CH", "CH "))
    assert "line 2, column 'home.dest': the text has blanks" in call(*padded).stderr
    assert call(*padded, "--trim").stdout == ECHOED
    assert "NFD" in call(*arguments(CLEAN.replace("ü", "u\u0308"))).stderr
    assert call(*arguments(CLEAN)).stderr == ""


def test_a_blank_line_among_single_cells_is_not_dropped():
    model = make_model(node("Identity", "x"), {"x": (np.float32, ["rows"])})
    assert call(*arguments('x\n1\n""\n2\n\n', model)).stdout == "y\n1\nnan\n2\n"
    assert "line 3: the row is empty" in failure(*arguments("x\n1\n\n2\n", model))
    assert call(*arguments("x\n1\n\n2\n", model), "--empty-rows=score").stdout == "y\n1\nnan\n2\n"


def test_text_stays_text_in_a_spreadsheet():
    cells = ["=1+1", "+a", "-b", "@c", " =d", "\te", 'say "hi"', "-1.5", "a\nb", "a;=1"]
    table = io.StringIO()
    csv.writer(table).writerows([["x"], *([cell] for cell in cells)])
    model = make_model(node("Identity", "x", ["=y"]), {"x": (object, ["rows"])})
    written = [
        row[0] for row in csv.reader(io.StringIO(call(*arguments(table.getvalue(), model)).stdout))
    ]
    assert written == ["'=y", *(f"'{cell}" for cell in cells[:6]), *cells[6:]]


@pytest.mark.parametrize("batch", ["rows", 1, 7])
def test_every_row_comes_back_in_order(batch):
    x = np.random.default_rng(0).standard_normal((5000, 3)).astype(np.float32)
    model = ml_model("ZipMap", (np.float32, [batch, 3]), classlabels_strings=list("pqr"))
    content = pd.DataFrame(x, columns=list("abc")).to_csv(index=False).encode()
    call(*arguments("", model)[:-1], "-", "-o", "out.csv", input=content)
    results = pd.read_csv("out.csv", dtype=np.float32)
    assert list(results) == ["y.p", "y.q", "y.r"]
    np.testing.assert_array_equal(results, x)


def test_a_row_that_the_model_refuses_is_named():
    model = ml_model("OneHotEncoder", (object, ["rows"]), cats_strings=["a"], zeros=0)
    assert "line 4: " in failure(*arguments("x\na\na\nb\na\n", model))


def test_a_terminal_shows_a_progress_bar():
    reader, terminal = os.openpty()
    subprocess.run([COMMAND, *arguments(CLEAN), "-o", "out.csv"], stderr=terminal, check=True)
    os.close(terminal)
    assert b"####] 100%" in os.read(reader, 4096)
    os.close(reader)
