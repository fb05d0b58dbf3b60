"""A window's events as features, their selection, and the dataset that they make."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import false_discovery_control, norm, rankdata
from sklearn.linear_model import LogisticRegression

from subpheno.cohort.binning import bin_events
from subpheno.data import COUNT_UNIT, SPLITS, Cohort, Events, Lab, Records
from subpheno.errors import InputError
from subpheno.method.preprocess import CLIP
from subpheno.sampling import draw_split
from subpheno.settings import CohortSettings
from subpheno.windows.matching import Histories, Sample, histories, match

STATISTICS = ("count", "mean", "last", "lowest", "highest")
FALSE_DISCOVERY = 0.05
MIN_ROWS = 5  # that have a feature, for it to be tested
MIN_CODES = 5  # kept even if none is significant, so that there is always a model to score
WINSORISED = 4.0
MIN_CASES = 15


@dataclass(frozen=True)
class Features:
    """An absent count is 0. An absent value is unknown, and a measured 0 is stored."""

    matrix: sparse.coo_array  # [rows, features]
    names: pd.DataFrame  # a row a feature: `code` and `statistic`


def summarise(windowed: Events, n_rows: int, demographics: pd.DataFrame) -> Features:
    """Counts of codes, four summaries of their values, and `demographics` as they are."""
    n_codes = len(windowed.codes)
    cell = windowed.stay.astype(np.int64) * n_codes + windowed.code
    order = np.argsort(cell, kind="stable")  # each cell's events stay in time order
    cell, value = cell[order], windowed.value[order]
    cells, counts = np.unique(cell, return_counts=True)
    parts: list[tuple[np.ndarray, np.ndarray]] = [(cells, counts)]
    cell, value = cell[~np.isnan(value)], value[~np.isnan(value)]
    cells, first, n = np.unique(cell, return_index=True, return_counts=True)
    summaries = (
        np.add.reduceat(value, first) / n,
        value[first + n - 1],
        np.minimum.reduceat(value, first),
        np.maximum.reduceat(value, first),
    )
    parts += [(cells, summary) for summary in summaries]

    row = [cells // n_codes for cells, _ in parts]
    slot = [cells % n_codes * len(STATISTICS) + i for i, (cells, _) in enumerate(parts)]
    data = [numbers for _, numbers in parts]
    for i, (_, column) in enumerate(demographics.items()):
        row.append(np.flatnonzero(column.notna()))
        slot.append(np.full(len(row[-1]), (n_codes + i) * len(STATISTICS)))
        data.append(column.dropna().to_numpy())
    used, position = np.unique(np.concatenate(slot), return_inverse=True)
    code, statistic = np.divmod(used, len(STATISTICS))
    names = {
        "code": np.array([*windowed.codes, *demographics], object)[code],
        "statistic": np.where(code < n_codes, np.array(STATISTICS)[statistic], "demographic"),
    }
    matrix = sparse.coo_array(
        (np.concatenate(data, dtype=float), (np.concatenate(row), position)), (n_rows, len(used))
    )
    return Features(matrix, pd.DataFrame(names))


def demographics(histories: Histories, sample: Sample, prediction_days: float) -> pd.DataFrame:
    """Age on the index date and sex. Other covariates may describe what came after it."""
    stay, columns = sample.rows["stay"].to_numpy(), {}
    if (
        age := histories.ages(stay, sample.rows["date"].to_numpy() - prediction_days * 24)
    ) is not None:
        columns["age"] = age
    if "sex" in histories.stays:
        columns["female"] = histories.stays["sex"].map({"F": 1, "M": 0}).to_numpy(float)[stay]
    return pd.DataFrame(columns, index=range(len(stay)))


@dataclass(frozen=True)
class Selection:
    scaled: sparse.csc_array  # every row's features, on the training rows' scale
    codes: pd.DataFrame  # by code, best first: its best `statistic`, `z`, `significant`, `chosen`
    columns: np.ndarray  # the features that the model uses


def select(
    matrix: sparse.coo_array, names: pd.DataFrame, y: np.ndarray, train: np.ndarray, most: int
) -> Selection:
    """Test each feature against the target on the rows `train`, and keep the `most` best codes.

    Counts are logged. Values are standardised, and an unknown one is the mean.
    """
    row, column, p = matrix.row, matrix.col, matrix.shape[1]
    seen, counted = train[row], (names["statistic"] == "count").to_numpy()[column]

    def total(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(column[seen], None if values is None else values[seen], p)

    present = total(None)
    centred = matrix.data - (total(matrix.data) / present.clip(1))[column]
    spread = np.sqrt(total(centred**2) / present.clip(1))
    x = (centred / np.where(spread > 1e-9, spread, np.inf)[column]).clip(-WINSORISED, CLIP)
    x[counted] = np.log1p(matrix.data[counted])
    rate = y[train].mean()
    variance = rate * (1 - rate) * (total(x**2) - total(x) ** 2 / train.sum())
    tested = (present >= MIN_ROWS) & (variance > 1e-9)
    z = total(x * (y[row] - rate))[tested] / np.sqrt(variance[tested])  # the score test

    table = names[tested].assign(z=z, significant=False)
    if len(z):
        table["significant"] = false_discovery_control(2 * norm.sf(abs(z))) < FALSE_DISCOVERY
    table = table.sort_values("z", key=abs, ascending=False, kind="stable")
    best = table.drop_duplicates("code")
    n_chosen = min(most, max(MIN_CODES, best["significant"].sum()))
    used = table["code"].isin(best["code"][:n_chosen]) & (
        table["significant"] | table.index.isin(best.index)
    )
    codes = best.assign(chosen=np.arange(len(best)) < n_chosen).set_index("code")
    return Selection(
        sparse.csc_array((x, (row, column)), matrix.shape), codes, table.index[used].to_numpy()
    )


def cross_validate(
    matrix: sparse.coo_array, names: pd.DataFrame, y: np.ndarray, fold: np.ndarray, most: int
) -> tuple[np.ndarray, pd.DataFrame]:
    """Each row's out-of-fold score, as a rank within its fold, and the ranked list of codes."""
    score, found = np.full(len(y), 0.5), []
    for held in np.unique(fold):
        test = fold == held
        selection = select(matrix, names, y, ~test, most)
        found.append(selection.codes)
        if len(selection.columns):
            x = selection.scaled[:, selection.columns].toarray()
            x /= x[~test].std(axis=0)
            model = LogisticRegression(C=0.05, max_iter=500).fit(x[~test], y[~test])
            score[test] = (rankdata(model.decision_function(x[test])) - 0.5) / test.sum()
    folds = pd.concat(found)
    ranking = folds[["chosen", "significant", "z"]].groupby("code").sum() / len(found)
    strongest = (
        folds.sort_values("z", key=abs, ascending=False, kind="stable")
        .groupby("code")["statistic"]
        .first()
    )
    ranking.insert(0, "statistic", strongest)
    return score, ranking.sort_values(["chosen", "z"], key=abs, ascending=False).reset_index()


def target_cohort(records: Records, settings: CohortSettings) -> Cohort:
    """Patients are split first, so matching and selection never cross to test patients."""
    observation, prediction = settings.observation_days or 0, settings.prediction_days or 0
    h = histories(records, settings.matching)
    split = draw_split(np.isfinite(h.onset), h.stays["patient"].to_numpy(), settings.split_seed)
    if "split" in h.stays and set(h.stays["split"]) <= set(SPLITS):  # the source's own
        split = h.stays["split"].to_numpy("U5")
    sample = match(h, settings.matching, observation + prediction, split, settings.reading.seed)
    y, n = sample.rows["case"].to_numpy(), len(sample.rows)
    if y.sum() < MIN_CASES:
        losses = "; ".join(
            f"{s['step']}: {s['excluded']:,}" for s in sample.attrition if s["excluded"]
        )
        raise InputError(
            f"too few cases for a dataset: {y.sum()}, and it takes {MIN_CASES} ({losses}). Shorten "
            "the windows or match on less."
        )
    windowed = sample.window(observation, prediction)
    features = summarise(windowed, n, pd.DataFrame())
    development = (sample.rows["block"] != "test").to_numpy()
    ranked = select(
        features.matrix, features.names, y, development, settings.matching.max_features
    ).codes
    chosen = ranked[ranked["chosen"]]
    if chosen.empty:
        raise InputError(
            "no code occurs in 5 or more observation windows. Lengthen --observation_days."
        )

    hours = observation * 24
    bin_hours, is_count = settings.step, chosen["statistic"] == "count"
    valued, counted = list(chosen.index[~is_count]), list(chosen.index[is_count])
    X = np.concatenate(
        [
            bin_events(windowed, n, valued, hours, bin_hours),
            bin_events(windowed, n, counted, hours, bin_hours, count=True),
        ],
        axis=2,
    )
    counts = {
        "codes tested on development patients": len(ranked),
        "codes kept that are significant": int(chosen["significant"].sum()),
    }
    description = replace(
        records.description,
        features=valued + counted,
        units=[records.labs.get(code, Lab()).unit for code in valued] + [COUNT_UNIT] * len(counted),
        outcome=" or ".join(settings.matching.target or ()),
        bin_hours=bin_hours,
        window_hours=hours,
        severity="",
        matched=True,
        attrition=sample.attrition,
        counts=records.description.counts | counts,
    )
    table = row_table(h, sample, prediction).rename(columns={"block": "split"}).drop(columns="case")
    return Cohort(X, y, table, description)


def row_table(h: Histories, sample: Sample, prediction_days: float) -> pd.DataFrame:
    """Who each row is. A patient who is a control and later a case has two ids."""
    rows = sample.rows
    table = (
        h.stays.iloc[rows["stay"]].filter(["id", "patient", "site", "sex"]).reset_index(drop=True)
    )
    twice = table["id"].duplicated(keep=False) & (rows["case"] == 0)
    table["id"] = table["id"].where(~twice, table["id"] + "-control")
    table = table.join(demographics(h, sample, prediction_days).filter(["age"]).round(1))
    return table.assign(set_id=rows["set"], case=rows["case"], block=rows["block"])
