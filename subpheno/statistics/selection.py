"""Feature selection inside cross-validation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import false_discovery_control, norm, rankdata
from sklearn.linear_model import LogisticRegression

FALSE_DISCOVERY = 0.05
MIN_ROWS = 5  # that have a feature, for it to be tested
MIN_CODES = 5  # kept even if none is significant, so that there is always a model to score
CLIP = 4.0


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
    x = (centred / np.where(spread > 1e-9, spread, np.inf)[column]).clip(-CLIP, CLIP)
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
