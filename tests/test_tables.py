"""A user's own tables, as people really save them."""

import json
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import load, step

from subpheno.cohort.reading import cells
from subpheno.errors import InputError

pytestmark = pytest.mark.usefixtures("study")
EVENTS = pd.DataFrame(
    [
        ("007", "2024-03-14 09:00", "Lactate", 1.5),
        ("007", "2024-03-14 10:00", "Lactate", 2.5),
        ("007", "2024-03-15 21:00", "AST", 1234.0),
        ("007", "2024-03-16 08:01", "AST", 99.0),
        ("8", "2024-04-02 13:30", "Lactate", 0.125),
    ],
    columns=["patient", "time", "code", "value"],
).astype({"time": "datetime64[us]"})
STAYS = "patient,start,outcome,age\n007,2024-03-14 08:00,0,61\n8,2024-04-02 00:00,1,70\n"
EXPECTED = np.full((2, 8, 2), np.nan)
EXPECTED[0, 0, 1], EXPECTED[0, 6, 0], EXPECTED[1, 2, 1] = 2, 1234, 0.125
CLEAN = EVENTS.to_csv(index=False)


def build(content=CLEAN, stays=STAYS, path="events.csv", **flags):
    if isinstance(content, str | bytes):
        Path(path).write_bytes(content.encode() if isinstance(content, str) else content)
    Path("stays.csv").write_text(stays)
    step("cohort", source="table", path=path, stays="stays.csv", overwrite=True, **flags)
    return *load("dataset/data.pkl"), json.loads(Path("dataset/data.json").read_text())


def dated(form):
    return EVENTS.to_csv(index=False, date_format=form)


SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": EVENTS.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": EVENTS.to_csv(index=False, decimal=","),
    "tabs, with row numbers": EVENTS.to_csv(sep="\t"),
    "thousands": CLEAN.replace("1234.0", '"1,234"'),
    "title and blank rows": '\ufeff"Labs, by patient and time"\n\n'
    + CLEAN.replace("\n", "\r\n,,,\r\n\r\n"),
    "old Mac lines": CLEAN.replace("\n", "\r"),
    "letter case and spaces": CLEAN.upper().replace("LACTATE", " lactate ", 1).replace(",", ", "),
    "header twice": CLEAN + CLEAN.splitlines()[0],
    "wide characters": CLEAN.replace("1.5", "\uff11\uff0e\uff15").replace(
        "Lactate,2", "\uff2cactate.,2"
    ),
    "zeros lost": CLEAN.replace("007", "7"),
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%y %I:%M %p"),
    "dots": dated("%d.%m.%Y %H:%M:%S"),
    "month names": dated("%d-%b-%Y %H:%M"),
    "ISO with zone": dated("%Y-%m-%dT%H:%M:%SZ"),
    "mixed dates": CLEAN.replace("2024-03-15", "15 March 2024").replace("2024-04-02", "2024/04/02"),
    "SAS dates": dated("%d%b%Y:%H:%M:%S").upper(),
    "Oracle dates": dated("%d-%b-%y %I.%M.%S.000000 %p").upper(),
    "dots in the clock": dated("%d.%m.%Y %H.%M"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": ("Résultats\n" + CLEAN).encode("cp1252"),
    "wide": EVENTS.pivot(index=["patient", "time"], columns="code", values="value").to_csv(),
}


@pytest.mark.parametrize("form", SAME)
def test_every_spelling_gives_the_clean_cohort(form):
    X, y, about = build(SAME[form])
    assert np.array_equal(X, EXPECTED, equal_nan=True) and list(y) == [0, 1]
    assert [name.lower() for name in about["features"]] == ["ast", "lactate"]
    assert about["counts"] == {"results after the window, not in X": 1}


@pytest.mark.parametrize(
    ("path", "write"),
    [
        ("e.csv.gz", lambda path: EVENTS.to_csv(path, index=False)),
        ("e.csv.zip", lambda path: EVENTS.to_csv(path, index=False)),
        ("e.csv.xz", lambda path: EVENTS.to_csv(path, index=False)),
        ("e.xlsx", lambda path: EVENTS.to_excel(path, index=False, startrow=2)),
        ("e.parquet", lambda path: duckdb.from_df(EVENTS).write_parquet(path)),
        ("e.dta", lambda path: EVENTS.to_stata(path, write_index=False, version=118)),
        ("e.sav", lambda path: pyreadstat.write_sav(EVENTS, path)),
        ("e.xpt", lambda path: pyreadstat.write_xport(EVENTS, path)),
    ],
)
def test_every_format_gives_the_clean_cohort(path, write):
    write(path)
    assert np.array_equal(build(None, path=path)[0], EXPECTED, equal_nan=True)


def test_hours_and_other_column_names():
    events = (
        "who,h,test,result\na,1,Lactate,1.5\na,2,Lactate,2.5\na,37,AST,1234\nb,13.5,Lactate,0.125\n"
    )
    names = {
        "patient_column": "who",
        "time_column": "h",
        "code_column": "test",
        "value_column": "result",
        "outcome_column": "sepsis",
    }
    X, y, about = build(events, "Who,Sepsis\na,no\nb,YES\n", **names)
    assert (
        np.array_equal(X, EXPECTED, equal_nan=True)
        and list(y) == [0, 1]
        and about["outcome"] == "sepsis"
    )


def test_a_patient_with_two_stays():
    X, _, _ = build(stays=STAYS + "007,2024-03-16 08:00,1,61\n")
    assert X[2, 0, 0] == 99 and list(pd.read_csv("dataset/data.csv")["id"]) == [
        "007-1",
        "8",
        "007-2",
    ]


def test_no_row_is_dropped_silently():
    odd = (
        "8,2024-04-02 01:00,AST,<5\n8,2024-04-02 07:00,AST,clotted\n8,,AST,1\n"
        "9,2024-04-02,AST,1\n8,2024-04-02,,1\n8,2025-04-02,AST,1\n"
    )
    X, _, about = build(CLEAN + odd)
    assert X[1, 0, 0] == 5 and np.isfinite(X).sum() == 4
    assert about["counts"].pop("results after the window, not in X") == 2
    assert set(about["counts"].values()) == {1} and len(about["counts"]) == 5


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("time", "when"), "no column 'time'; it has 'patient', 'when'"),
        (CLEAN.replace("code", "test"), "no column 'code'"),
        (CLEAN.replace("value", "result"), "--value_column"),
        (
            "patient,time,code,value\n8,02/04/2024 13:30,AST,1\n",
            "day or the month first.* --date_order",
        ),
        (dated("%d/%m/%Y") + "8,04/13/2024,AST,1\n", "does not fit the order"),
        ("patient;time;code;value\n8;2024-04-02;AST;1.234\n", "decimal mark or a thousands mark"),
        (CLEAN + "8,2024-04-02,AST,1,5\n", "row 7 has a cell under no heading, '5'"),
        (CLEAN + "8,yesterday,AST,1\n", "'yesterday' is not a date"),
        (CLEAN + "8,13:30,AST,1\n", "'13:30' is not a date"),
        (CLEAN + "8,2024-04-02,Na,1 g/L\n8,2024-04-02,Na,2 mmol/L\n", "Na is in g/L and in mmol/L"),
        (CLEAN.replace("1.5", '"1,5"').replace("2.5", "2.500").replace("1234.0", "1"), "thousands"),
        (CLEAN + "8,2024-04-02 01:00,AST,12 to 15\n" * 3, "3 of 5 results of AST .* --leave_out"),
        (CLEAN + "8,,AST,12\n" * 4, "4 of 9 rows have no time"),
        (
            CLEAN.replace("007", "").replace("\n,", "\n007,", 1),
            "3 of 5 rows are blank.* --fill_ids",
        ),
        (dated("%Y-%m-%d"), "no time of day.* --bin_hours 24"),
        (CLEAN.replace("007", "x").replace("\n8,", "\ny,"), "no patient matches"),
        ("", "empty"),
        (CLEAN.replace("1.5", "(1.5)"), "could be negative"),
        (dated("%Y-%m-%d %H:%M+01:00"), "some times have an offset"),
        ("patient,time,code,value\n8,45384.5,AST,1\n", "date stored as a number"),
    ],
)
def test_an_ambiguous_or_broken_table_names_the_cause(content, cause):
    with pytest.raises(InputError, match=rf"events\.csv.*{cause}"):
        build(content)
    assert not Path("dataset/data.pkl").exists()


def test_ids_that_differ_only_in_case_are_not_merged():
    with pytest.raises(InputError, match="'AB' differs from another only in letter case"):
        build(stays=STAYS + "ab,2024-01-01,0,1\nAB,2024-02-01,0,1\n")


def test_flags_settle_what_a_file_cannot():
    content = "patient;time;code;value\n8;02/04/2024 13:30;µ;1.234\n".encode("cp1252")
    assert build(content, decimal="comma", date_order="dmy")[0][0, 2, 0] == 1234


def test_aki_needs_the_right_units_or_a_factor():
    events = "patient,time,code,value\n" + "".join(
        f"{p},{t},Crea,{v}\n" for p in "abc" for t, v in ((1, 88.4), (30, 180))
    )
    stays = "patient,outcome\na,0\nb,1\nc,0\n"
    with pytest.raises(InputError, match=r"creatinine values, such as 134\.2, are outside"):
        build(events.replace("Crea", "Creatinine"), stays, aki=True)
    Path("labs.csv").write_text("name,table\ncreatinine,Crea*0.011312\n")
    X, _, about = build(events, stays, aki=True, labs="labs.csv")
    assert X[0, 0, 0] == pytest.approx(1, abs=1e-3) and about["units"] == ["mg/dL"]
    assert list(pd.read_csv("dataset/data.csv")["kdigo_stage"]) == [2, 2, 2]


def test_other_spellings_of_numbers():
    texts = ["1 234,5", "\u22122,5", "3,5-", "1e3", "≥ 90", "45%", "NA", "1-2"]
    assert np.array_equal(
        cells.numbers(pd.Series(texts)).values,
        [1234.5, -2.5, -3.5, 1000, 90, 45, np.nan, np.nan],
        equal_nan=True,
    )
