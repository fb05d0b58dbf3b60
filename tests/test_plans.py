"""Step 00 plans every column, and gives the right cohort or a stop that names the way to it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from support import save, step
from trial_tables import FOLLOW_UP, WINDOW, Trial, build, edit_plan, read_plan

from subpheno import InputError
from subpheno.data import Lab
from subpheno.settings.files import DataFiles
from subpheno.store.datasets import read_study
from subpheno.units import conversion_factor

pytestmark = pytest.mark.usefixtures("study")

TRIAL = Trial()
PEOPLE = TRIAL.people
VISITS = TRIAL.visits
FLAGS = WINDOW | FOLLOW_UP


def wide(trial, rng):
    return trial.visits.sample(frac=1, random_state=rng), trial.people, {}


def long(trial, rng):
    return trial.long, trial.people, {}


def one_table(trial, rng):
    return trial.merged, None, {}


def intervals(trial, rng):
    rows = trial.intervals.assign(fu=lambda rows: rows["until"], died=lambda rows: rows["ended"])
    return rows.drop(columns=["until", "ended"]), None, {}


def a_column_a_visit(trial, rng):
    rows = trial.visits.pivot(index="patient", columns="time")
    rows.columns = [f"{lab}.day{day}" for lab, day in rows.columns]
    return trial.people.join(rows, on="patient"), None, {"visit_columns": "{feature}.day{time}"}


def undated_first_row(trial, rng):
    rows = pd.concat([trial.people, trial.visits]).sort_values("patient", kind="stable")
    return rows, None, {}


def dated(trial, rng):
    entry = pd.Timestamp("2019-05-13") + pd.to_timedelta(trial.people["patient"], "D")
    people = trial.people.assign(start=entry, fu=entry + pd.to_timedelta(trial.people["fu"], "D"))
    start = trial.visits["patient"].map(people.set_index("patient")["start"])
    return trial.visits.assign(time=start + pd.to_timedelta(trial.visits["time"], "D")), people, {}


LAYOUTS = [wide, long, one_table, intervals, a_column_a_visit, undated_first_row, dated]
# The column's name, its values for no event and for the event, and the flags that they need.
CODINGS = [
    ("died", 0, 1, {}),
    ("status", "Alive", "DEAD", {}),
    ("died", "n", "Y", {}),
    ("status", 1, 2, {"event_value": "2"}),
    ("censored", 1, 0, {"event_value": "0"}),
    ("alive", "yes", "no", {"event_value": "no"}),
    ("status", "ongoing", "relapse", {"event_value": "Relapse"}),
    ("death_flag", "", "Y", {"no_event_value": "blank"}),
]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_and_coding_gives_the_same_cohort_or_a_stop(layout):
    for number, (name, no, yes, needed) in enumerate(CODINGS):
        seed = 10 * LAYOUTS.index(layout) + number
        trial = Trial(seed, n=50)
        *tables, flags = layout(trial, seed)
        for position, table in enumerate(tables):
            if table is not None and "died" in table:
                tables[position] = table.assign(died=table["died"].map({0: no, 1: yes})).rename(
                    columns={"died": name}
                )
        flags |= FLAGS | {"outcome_column": name}
        if needed:
            with pytest.raises(InputError, match=f"--{next(iter(needed))}"):
                build(*tables, **flags)
        assert trial.is_in(build(*tables, **flags | needed)), (name, no, yes)
    # The saved plan alone gives the cohort again.
    assert trial.is_in(build(*tables, **WINDOW, columns="dataset/data.columns.csv"))


def test_every_column_is_listed_and_the_outcomes_are_counted(said):
    rows = TRIAL.merged.assign(note="see chart", copy=lambda rows: 1 - rows["died"], nothing="")
    plan = build(rows, **FLAGS, features=["crp"]).plan
    assert list(plan.index) == list(rows)
    assert plan["role"][["crp", "urea", "note", "copy", "nothing"]].tolist() == [
        "feature",
        "ignored",
        "covariate",
        "ignored",
        "ignored",
    ]
    n_dead = PEOPLE["died"].sum()
    assert f"{n_dead} event (1); {80 - n_dead} no event (0); 0 unknown" in said()
    assert "urea" in said() and "is not among --features" in said()


def test_a_stop_leaves_a_draft_to_edit_and_spares_the_plan_of_a_dataset():
    people = PEOPLE.assign(died=PEOPLE["died"] + 3)
    with pytest.raises(InputError, match=r"data\.columns\.csv, which you can edit"):
        build(VISITS, people, **FLAGS)
    assert read_plan().loc["died", "coding"] == "3=? | 4=?"
    with pytest.raises(InputError, match="--event_value"):
        build(VISITS, people, **WINDOW, columns="dataset/data.columns.csv")
    edits = edit_plan("died", coding="3=No event|4=event")
    assert TRIAL.is_in(build(VISITS, people, **WINDOW, **edits))
    saved = Path("dataset/data.columns.csv").read_bytes()
    with pytest.raises(InputError, match="draft"):
        build(VISITS, people, **FLAGS)
    assert Path("dataset/data.columns.csv").read_bytes() == saved
    # A flag wins over the file.
    flipped = build(VISITS, people, **WINDOW, **edits, event_value="3")
    assert np.array_equal(flipped.y[:, 0], 1 - TRIAL.y[:, 0])


def test_an_edited_plan_changes_roles_names_codings_and_missing_codes():
    rows = VISITS.assign(
        pain=np.resize(["mild", "severe", "moderate"], len(VISITS)),
        crp=VISITS["crp"].mask(VISITS.index % 7 == 0, 999),
    )
    first = build(rows, PEOPLE, **FLAGS)
    assert first.plan.loc["crp", "missing_codes"] == "999" and np.nanmax(first.X) < 999
    kept = build(rows, PEOPLE, **FLAGS, **edit_plan("crp", missing_codes="", name="CRP level"))
    assert kept.features == ["CRP level", "urea"] and np.nanmax(kept.X) == 999
    assert np.nanmax(read_study(DataFiles(), None).cohort.X) == 999
    edits = edit_plan("pain", role="Feature", coding="mild=1|moderate=2|severe=3")
    assert set(np.unique(build(rows, PEOPLE, **FLAGS, **edits).X[:, :, 1])) == {1, 2, 3}
    with pytest.raises(InputError, match=r"edited\.csv.*'lab' is not a role"):
        build(rows, PEOPLE, **FLAGS, **edit_plan("pain", role="lab"))


def test_a_value_that_is_unaccounted_for_stops_and_unknowns_are_left_out():
    odd = PEOPLE.assign(died=PEOPLE["died"].astype(str))
    odd.loc[:5, "died"] = ["Not done", "unk", "ASKU", "", "98", "98"]
    for flags in ({}, {"event_value": "1"}):
        with pytest.raises(InputError, match=r"98 \(2 rows\).*--unknown_value"):
            build(VISITS, odd, **FLAGS, **flags)
    built = build(VISITS, odd, **FLAGS, unknown_value="98")
    assert np.allclose(built.y, TRIAL.y[TRIAL.at_risk[:6].sum() :])
    places = PEOPLE.assign(died=np.where(PEOPLE["died"], "Expired", ["Home", "Rehab"] * 40))
    assert TRIAL.is_in(build(VISITS, places, **FLAGS, event_value="expired", no_event_value="*"))


def test_a_continuous_outcome_never_loses_a_value_unasked():
    people = PEOPLE[["patient"]].assign(score=np.arange(80) % 12 - 1)
    flags = WINDOW | {"outcome_column": "score", "outcome_type": "continuous", "time_unit": "days"}
    with pytest.raises(InputError, match="--unknown_value none"):
        build(VISITS, people, **flags)
    assert (build(VISITS, people, **flags, unknown_value="none").y == -1).sum() == 7
    assert len(build(VISITS, people, **flags, unknown_value="-1").y) == 73


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_are_used(suffix):
    write = getattr(pyreadstat, f"write_{suffix}")
    people = PEOPLE.assign(died=1 - PEOPLE["died"], treatment=np.arange(80) % 2)
    labels = {"died": {0: "Deceased", 1: "Alive"}, "treatment": {0: "Aspirin", 1: "Placebo"}}
    write(people, f"people.{suffix}", variable_value_labels=labels)
    visits = VISITS.assign(
        nyha=np.resize([1, 2, 3], len(VISITS)), pulse=np.resize([60, 77, 90, 85], len(VISITS))
    )
    labels = {"nyha": {1: "none", 2: "mild", 3: "marked"}, "pulse": {77: "Not done"}}
    titles = {"urea": "Serum urea (mg/dL)"}
    write(visits, f"visits.{suffix}", variable_value_labels=labels, column_labels=titles)
    built = build(f"visits.{suffix}", f"people.{suffix}", **FLAGS)
    assert np.allclose(built.y, TRIAL.y) and built.features == ["crp", "nyha", "pulse", "urea"]
    arms = np.where(built.table["id"] % 2, "Aspirin", "Placebo")
    assert built.table["treatment"].tolist() == arms.tolist()
    assert set(np.unique(built.X[:, :, 1])) == {1, 2, 3} and 77 not in built.X[:, :, 2]
    assert built.plan.loc["urea", ["display_name", "unit"]].tolist() == ["Serum urea", "mg/dL"]


@pytest.mark.parametrize(
    ("path", "declared", "per_day", "is_date"),
    [
        ("v.dta", "%tdDD/NN/CCYY", 1, True),
        ("v.dta", "%tcCCYY-NN-DD_HH:MM", 86_400_000, True),
        ("v.xpt", "WORDDATE18.", 1, True),
        ("v.xpt", "DATEAMPM22.", 86_400, True),
        ("v.xpt", "TIME12.", 86_400, False),
        ("v.sav", "EDATE10", 86_400, True),
        ("v.sav", "DTIME11", 86_400, False),
    ],
)
def test_dates_and_durations_come_from_the_declared_format(path, declared, per_day, is_date):
    offset = (160_000 if path == "v.sav" else 21_000) * is_date
    rows = VISITS.assign(time=(VISITS["time"] + offset) * float(per_day))
    write = getattr(pyreadstat, f"write_{path[2:].replace('xpt', 'xport')}")
    write(rows, path, variable_format={"time": declared})
    flags = FLAGS | {"time_column": "time", "start_column": "time"}
    assert TRIAL.is_in(build(path, PEOPLE, **flags))


def test_text_is_decoded_as_it_was_written():
    rows = VISITS.astype({"crp": str})
    rows.loc[0, "crp"] = f"≥{rows.loc[0, 'crp']}"
    assert TRIAL.is_in(build(rows, PEOPLE, **FLAGS))
    pyreadstat.write_xport(PEOPLE.assign(site="Malmo"), "people.xpt")
    Path("people.xpt").write_bytes(Path("people.xpt").read_bytes().replace(b"Malmo", b"Malm\xf6"))
    assert set(build(VISITS, "people.xpt", **FLAGS, encoding="latin1").table["site"]) == {"Malmö"}


def test_a_limit_is_never_a_missing_code():
    rows = VISITS.astype({"crp": str})
    rows.loc[::9, "crp"] = "> 999"
    rows.loc[1::9, "crp"] = "999"
    X = build(rows, PEOPLE, **FLAGS).X
    assert (X == 999).any() and np.isnan(X).any()
    assert np.array_equal(read_study(DataFiles(), None).cohort.X, X, equal_nan=True)


def test_an_exact_name_wins_and_a_name_gives_its_own_unit():
    rows = TRIAL.merged.assign(TIME=lambda rows: rows.pop("fu")).drop(columns="fu", errors="ignore")
    assert TRIAL.is_in(build(rows, **FLAGS | {"outcome_time_column": "TIME"}))
    people = PEOPLE.assign(osWeeks=PEOPLE["fu"] / 7).drop(columns="fu")
    assert TRIAL.is_in(build(VISITS, people, **FLAGS | {"outcome_time_column": "osWeeks"}))


def test_unnamed_columns_never_change_the_cohort_in_silence():
    rows = TRIAL.intervals.assign(start=lambda rows: rows["time"], end=lambda rows: rows["until"])
    built = build(rows, **FLAGS)
    assert TRIAL.is_in(built) and built.features == ["crp", "urea"]
    with pytest.raises(InputError, match="80 identifiers became"):
        build(rows, **FLAGS, start_column="start")

    visits, people, _ = dated(TRIAL, 0)
    for placeholder in ("1899-12-30", "9999-12-31", "1970-01-01"):
        dod = people["fu"].dt.strftime("%Y-%m-%d").where(people["died"] == 1, placeholder)
        assert TRIAL.is_in(build(visits, people.assign(dod=dod), **FLAGS))

    dead = PEOPLE["died"] == 1
    people = PEOPLE.assign(death_day=PEOPLE["fu"].where(dead), fu=PEOPLE["fu"] - 4 * dead)
    with pytest.raises(InputError, match=r"'death_day'.* contradicts 'fu'.* --event_time_column"):
        build(VISITS, people, **FLAGS)
    assert TRIAL.is_in(build(VISITS, people, **FLAGS, event_time_column="death_day"))


def test_a_day_of_death_beside_alive_is_counted():
    people = PEOPLE.assign(days_to_death=PEOPLE["fu"].where(PEOPLE["died"] == 1))
    alive = people.index[people["died"] == 0][:2]
    people.loc[alive, "days_to_death"] = people.loc[alive, "fu"]
    counts = build(VISITS, people, **FLAGS).counts
    assert counts["patients with a time in days_to_death but no event, counted as event-free"] == 2


def test_covariates_come_from_the_window_or_before_it():
    rows = TRIAL.merged
    first = ~rows["patient"].duplicated()
    rows["district"] = (rows["patient"] % 13).where(first)
    rows["severity"] = (rows["patient"] % 9).where(rows["time"] > 30)
    built = build(rows, **FLAGS)
    assert TRIAL.is_in(built) and "severity" not in built.table
    assert built.table["district"].tolist() == (built.table["id"] % 13).tolist()


def test_rows_of_another_kind_need_a_filter():
    observed = TRIAL.long.assign(kind="observed")
    rows = pd.concat([observed, observed.assign(kind="worst", value=observed["value"] + 5)])
    with pytest.raises(InputError, match=r'--where "kind=observed"'):
        build(rows, PEOPLE, **FLAGS)
    endpoints = pd.concat([PEOPLE.assign(param="OS"), PEOPLE.assign(param="PFS", fu=1)])
    with pytest.raises(InputError, match="--where"):
        build(rows, endpoints, **FLAGS, where=["kind!=worst"])
    assert TRIAL.is_in(build(rows, endpoints, **FLAGS, where=["KIND=Observed", "param=OS"]))
    assert TRIAL.is_in(build(rows, endpoints, **WINDOW, columns="dataset/data.columns.csv"))


def test_units_are_found_by_their_content():
    rows = TRIAL.long.assign(measured_in="mg/dL")
    in_si = (rows["code"] == "urea") & (rows["patient"] % 3 == 0)
    rows.loc[in_si, "measured_in"] = "mmol/L"
    rows.loc[in_si, "value"] /= 2.8014
    with pytest.raises(InputError, match="urea is in mg/dL and in mmol/L"):
        build(rows, PEOPLE, **FLAGS)
    built = build(rows, PEOPLE, **FLAGS, **edit_plan("urea", name="bun"))
    assert np.allclose(built.X[:, :, 0], TRIAL.X[:, :, 1])


@pytest.mark.parametrize(
    ("unit", "target", "factor"),
    [
        ("G/L", "10^9/L", 1),
        ("/mm3", "10^9/L", 1e-3),
        ("10⁹/L", "10^9/L", 1),
        ("T/L", "10^12/L", 1),
        ("G/L", "g/dL", 0.1),
        ("mm[Hg]", "mmHg", 1),
        ("[IU]/L", "U/L", 1),
    ],
)
def test_spellings_of_units(unit, target, factor):
    assert conversion_factor(unit, Lab(target)) == pytest.approx(factor)


def test_one_row_a_patient_needs_no_time_and_no_identifier():
    rows = PEOPLE.merge(VISITS[VISITS["time"] == 0].drop(columns="time"))
    for table in (rows, rows.drop(columns="patient"), rows.rename(columns={"patient": "SubjID"})):
        built = build(table, **FOLLOW_UP)
        assert built.X.shape == (80, 1, 2) and built.window_hours is None
        assert np.allclose(built.y, PEOPLE[["died", "fu"]])
    with pytest.raises(InputError, match="look like patients with several rows"):
        build(TRIAL.merged.rename(columns={"patient": "who", "time": "when"}), **FOLLOW_UP)
    with pytest.raises(InputError, match=r'--visit_columns "\{feature\}.day\{time\}"'):
        build(a_column_a_visit(TRIAL, 0)[0], **FOLLOW_UP)


def test_times_that_do_not_fit_the_steps_are_shown():
    days = VISITS.rename(columns={"time": "study_day"})
    with pytest.raises(InputError, match=r"0, 14, 28.* --time_unit days"):
        build(days, PEOPLE, **WINDOW, outcome_column="died", time_column="study_day")
    with pytest.raises(InputError, match="one of the 3 time steps holds all the values"):
        build(VISITS, PEOPLE, **WINDOW, outcome_column="died")
    with pytest.raises(InputError, match=r"at 0, 14, 28 days.* --bin_days 10\. "):
        build(VISITS, PEOPLE, **FLAGS | {"bin_days": 5})
    assert build(VISITS, PEOPLE, **FLAGS | {"bin_days": 5}, accept="steps").X.shape[1] == 6
    fitted = build(VISITS, PEOPLE, **FOLLOW_UP, window_days=30)
    assert TRIAL.is_in(fitted) and fitted.step_hours == [0, 14 * 24, 28 * 24]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"died": 0}, "none of the .* had the event"),
        ({"fu": PEOPLE["fu"].where(PEOPLE["died"] == 1, 3)}, "the exclusions keep"),
        ({"fu": PEOPLE["fu"] * 365}, "followed for"),
        ({"fu": -PEOPLE["fu"]}, "end before they start"),
        ({"fu": PEOPLE["fu"] / 24}, "results long after their death"),
        ({"fu": PEOPLE["fu"].where(PEOPLE["died"] == 1, 40)}, "late risks would approach"),
    ],
)
def test_the_finished_cohort_is_checked(columns, message):
    with pytest.raises(InputError, match=f"{message}.* --accept"):
        build(VISITS, PEOPLE.assign(**columns), **FLAGS)
    assert not Path("dataset/data.pkl").exists()


def test_a_bare_pickle_is_checked_too():
    y = np.column_stack([TRIAL.y[:, 0], np.where(TRIAL.y[:, 0], TRIAL.y[:, 1], 5)])
    save("dataset/data.pkl", (TRIAL.X, y))
    with pytest.raises(InputError, match=r'late risks.*"accepted": \["follow_up"\]'):
        step("represent", hidden_dims=[2], epoch=1)
    X = TRIAL.X.copy()
    X[:, 1:] = np.nan
    save("dataset/data.pkl", (X, TRIAL.y))
    with pytest.raises(InputError, match="step 1 of 3 holds all the values"):
        step("represent", hidden_dims=[2], epoch=1)


def test_a_file_with_no_rows_still_counts_its_patient():
    Path("files").mkdir()
    for patient, rows in TRIAL.merged.groupby("patient"):
        rows = rows.drop(columns="patient").head(0 if patient == 101 else 9)
        rows.to_csv(f"files/{patient}.csv", index=False)
    built = build("files", **FLAGS)
    assert built.attrition[0]["remaining"] == 80
    assert built.counts["files with a header and no rows"] == 1


def test_the_published_layouts(real_data):
    def layout(name, **flags):
        return build(str(real_data / "layouts" / name), **flags)

    months = {"time_unit": "months", "window_days": 183}
    for time, status, end in (("obstime", "death", "Time"), ("start", "event", "stop")):
        names = {"time_column": time, "outcome_column": status, "outcome_time_column": end}
        aids = layout("aids.csv", **months, **names)
        assert (len(aids.X), aids.y[:, 0].sum(), aids.features) == (403, 126, ["CD4"])

    names = {"outcome_column": "status", "outcome_time_column": "time", "time_unit": "days"}
    pbc = layout("pbc.csv", **names, event_value="2", competing_value="1", treatment_column="trt")
    assert pbc.X.shape == (418, 1, 14) and np.bincount(pbc.y[:, 0].astype(int))[1] == 161

    names = {"outcome_column": "cens", "outcome_time_column": "days", "event_value": "1"}
    names |= {"time_unit": "weeks", "window_days": 140}
    with pytest.raises(InputError, match=r'"cd4\{time\}"'):
        layout("ACTG175.csv", **names, visit_columns="{feature}{time}")
    actg = layout("ACTG175.csv", **names, visit_columns=["cd4{time}", "cd8{time}"])
    assert actg.X[0].tolist() == [[422, 566], [477, 324]] and actg.y[0].tolist() == [0, 808]

    names = dict.fromkeys(("time_column", "start_column"), "date_at_visit")
    redcap = layout(
        "redcap.csv", **names, patient_column="patient_id", window_days=1830, outcome_type="none"
    )
    assert len(redcap.X) == 20 and len(redcap.features) == 6 and "race" in redcap.table
