"""Select the codes that predict a target, and build a cohort from them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import false_discovery_control, norm, rankdata

from subpheno.cohort.binning import bin_events
from subpheno.data import COUNT_UNIT, SPLITS, Cohort, Lab, Records
from subpheno.errors import InputError
from subpheno.outcomes.binary import Binary
from subpheno.sampling import draw_split
from subpheno.settings.sources import CohortSettings
from subpheno.windows.features import COUNT, Features, row_table, summarise
from subpheno.windows.histories import Histories, build_histories
from subpheno.windows.matching import MatchedSample, match

FALSE_DISCOVERY_RATE = 0.05
MIN_ROWS_TO_TEST = 5  # training rows that must have a feature for it to be tested
MIN_CODES = 5  # chosen even if none is significant, so that there is always a model to score
CLIP = 5.0  # standardised values are winsorised at this many standard deviations
MIN_CASES = 15  # for a cohort


@dataclass(frozen=True)
class Selection:
    """The result of univariate feature selection.

    Attributes
    ----------
    scaled : csc_array of shape (n_rows, n_features)
        The features of every row, on the scale of the training rows.
    codes : DataFrame
        Indexed by code, with the strongest first. It has the code's strongest `statistic`, that
        statistic's `z`, whether it is `significant`, and whether the code is `chosen`.
    columns : ndarray of int
        The features that the model uses: each chosen code's strongest and its significant ones.
    """

    scaled: sparse.csc_array
    codes: pd.DataFrame
    columns: np.ndarray


def select(features: Features, y: np.ndarray, train: np.ndarray, max_codes: int) -> Selection:
    """Test each feature against the target, and choose the strongest codes.

    Each test is the score test of a logistic regression on that feature alone. Significance is
    judged by the Benjamini-Hochberg procedure.

    Parameters
    ----------
    features : Features
        The features of all rows.
    y : ndarray of shape (n_rows,)
        1 for a case and 0 for a control.
    train : ndarray of bool, shape (n_rows,)
        The rows on which the features are scaled and tested.
    max_codes : int
        The largest number of codes to choose.

    Returns
    -------
    Selection
    """
    matrix = features.matrix
    sums = _TrainingSums(matrix, train)
    x = _scale_entries(features, sums)

    prevalence = y[train].mean()
    sum_of_squares = sums.by_feature(x**2) - sums.by_feature(x) ** 2 / train.sum()
    score_variance = prevalence * (1 - prevalence) * sum_of_squares
    score = sums.by_feature(x * (y[matrix.row] - prevalence))
    tested = (sums.n_entries >= MIN_ROWS_TO_TEST) & (score_variance > 1e-9)
    z = score[tested] / np.sqrt(score_variance[tested])

    tests = features.names[tested].assign(z=z, significant=False)
    if len(z):
        p_values = 2 * norm.sf(abs(z))
        tests["significant"] = false_discovery_control(p_values) < FALSE_DISCOVERY_RATE
    tests = _strongest_first(tests)

    strongest = tests.drop_duplicates("code")
    n_chosen = min(max_codes, max(MIN_CODES, strongest["significant"].sum()))
    codes = strongest.assign(chosen=np.arange(len(strongest)) < n_chosen).set_index("code")
    of_chosen_code = tests["code"].isin(codes.index[:n_chosen])
    is_strongest = tests.index.isin(strongest.index)
    columns = tests.index[of_chosen_code & (tests["significant"] | is_strongest)].to_numpy()
    scaled = sparse.csc_array((x, (matrix.row, matrix.col)), shape=matrix.shape)
    return Selection(scaled, codes, columns)


class _TrainingSums:
    """Column sums over the stored entries that a sparse matrix has in its training rows."""

    def __init__(self, matrix: sparse.coo_array, train: np.ndarray) -> None:
        self.in_training = train[matrix.row]
        self.column = matrix.col
        self.n_features = matrix.shape[1]
        self.n_entries = np.bincount(self.column[self.in_training], minlength=self.n_features)

    def by_feature(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, which has an element for each stored entry of the matrix."""
        return np.bincount(
            self.column[self.in_training],
            weights=values[self.in_training],
            minlength=self.n_features,
        )


def _scale_entries(features: Features, sums: _TrainingSums) -> np.ndarray:
    """Return the stored entries, with counts logged and values standardised and winsorised.

    An unknown value is not stored, so on this scale it is imputed as the mean.
    """
    matrix = features.matrix
    n_entries = sums.n_entries.clip(min=1)
    mean = sums.by_feature(matrix.data) / n_entries
    x = matrix.data - mean[matrix.col]
    sd = np.sqrt(sums.by_feature(x**2) / n_entries)
    sd = np.where(sd > 1e-9, sd, np.inf)  # a constant feature becomes 0
    x = (x / sd[matrix.col]).clip(-CLIP, CLIP)
    is_count = (features.names["statistic"] == COUNT).to_numpy()[matrix.col]
    x[is_count] = np.log1p(matrix.data[is_count])
    return x


def _strongest_first(tests: pd.DataFrame) -> pd.DataFrame:
    """Sort by decreasing absolute `z`, and keep ties in their order."""
    return tests.sort_values("z", key=abs, ascending=False, kind="stable")


def cross_validate(
    features: Features, y: np.ndarray, fold: np.ndarray, max_codes: int
) -> tuple[np.ndarray, pd.DataFrame]:
    """Cross-validate feature selection followed by a ridge logistic regression.

    Parameters
    ----------
    features : Features
        The features of all rows.
    y : ndarray of shape (n_rows,)
        1 for a case and 0 for a control.
    fold : ndarray of shape (n_rows,)
        The fold in which each row is held out.
    max_codes : int
        The largest number of codes to choose in a fold.

    Returns
    -------
    scores : ndarray of shape (n_rows,)
        Each row's out-of-fold score, as a rank between 0 and 1 within its fold.
    ranking : DataFrame
        One row for each `code`, with the best first. It has the code's strongest `statistic`,
        the shares of folds in which it was `chosen` and `significant`, and its mean `z`.
    """
    scores = np.full(len(y), 0.5)
    codes_by_fold = []
    for held_out in np.unique(fold):
        test = fold == held_out
        train = ~test
        selection = select(features, y, train, max_codes)
        codes_by_fold.append(selection.codes)
        if len(selection.columns):
            X = selection.scaled[:, selection.columns].toarray()
            X /= X[train].std(axis=0)
            ranks = rankdata(X[test] @ Binary(y[train]).linear_coefficients(X[train], C=0.05))
            scores[test] = (ranks - 0.5) / test.sum()
    return scores, _rank_codes(codes_by_fold)


def _rank_codes(codes_by_fold: list[pd.DataFrame]) -> pd.DataFrame:
    """Average over folds, in which an untested code counts as 0, and put the best codes first."""
    codes = pd.concat(codes_by_fold)
    ranking = codes[["chosen", "significant", "z"]].groupby("code").sum() / len(codes_by_fold)
    strongest_statistic = _strongest_first(codes).groupby("code")["statistic"].first()
    ranking.insert(0, "statistic", strongest_statistic)
    return ranking.sort_values(["chosen", "z"], key=abs, ascending=False).reset_index()


def target_cohort(records: Records, settings: CohortSettings) -> Cohort:
    """Build a cohort of cases and matched controls, with the codes that best predict the target.

    Patients are split first. No matched set crosses a split, and test patients play no part in
    the selection of codes.

    Parameters
    ----------
    records : Records
        Whole histories.
    settings : CohortSettings
        The target, the matching, the observation and prediction windows and the width of a bin.

    Returns
    -------
    Cohort
        One row for each case or control. X holds mean values first, and then counts.
    """
    observation_days = settings.observation_days or 0
    prediction_days = settings.prediction_days or 0
    matching = settings.matching
    histories = build_histories(records, matching)
    split = _split_patients(histories, settings.split_seed)
    days = observation_days + prediction_days
    sample = match(histories, matching, days, split, settings.reading.seed)
    _check_enough_cases(sample)

    y = sample.rows["case"].to_numpy()
    windowed = sample.window(observation_days, prediction_days)
    features = summarise(windowed, len(y), demographics=pd.DataFrame())
    development = (sample.rows["block"] != "test").to_numpy()
    tested = select(features, y, development, matching.max_features).codes
    chosen = tested[tested["chosen"]]
    if chosen.empty:
        raise InputError(
            "no code occurs in 5 or more observation windows. Lengthen --observation_days."
        )

    is_count = chosen["statistic"] == COUNT
    value_codes = list(chosen.index[~is_count])
    count_codes = list(chosen.index[is_count])
    window_hours = observation_days * 24
    means = bin_events(windowed, len(y), value_codes, window_hours, settings.step)
    n_events = bin_events(windowed, len(y), count_codes, window_hours, settings.step, count=True)
    X = np.concatenate([means, n_events], axis=2)

    units = [records.labs.get(code, Lab()).unit for code in value_codes]
    units += [COUNT_UNIT] * len(count_codes)
    counts = {
        "codes tested on development patients": len(tested),
        "codes kept that are significant": int(chosen["significant"].sum()),
    }
    description = replace(
        records.description,
        features=value_codes + count_codes,
        units=units,
        outcome=" or ".join(matching.target or ()),
        bin_hours=settings.step,
        window_hours=window_hours,
        severity="",
        matched=True,
        attrition=sample.attrition,
        counts=records.description.counts | counts,
    )
    table = row_table(histories, sample, prediction_days)
    table = table.rename(columns={"block": "split"}).drop(columns="case")
    return Cohort(X, y, table, description)


def _split_patients(histories: Histories, seed: int) -> np.ndarray:
    """Return the source's own split if it has one, or else draw one stratified by the target."""
    stays = histories.stays
    if "split" in stays and set(stays["split"]) <= set(SPLITS):
        return stays["split"].to_numpy("U5")
    has_target = np.isfinite(histories.onset)
    return draw_split(has_target, stays["patient"].to_numpy(), seed)


def _check_enough_cases(sample: MatchedSample) -> None:
    """Raise an error that lists the exclusions if too few cases were matched."""
    n_cases = sample.rows["case"].sum()
    if n_cases >= MIN_CASES:
        return
    exclusions = "; ".join(
        f"{step['step']}: {step['excluded']:,}" for step in sample.attrition if step["excluded"]
    )
    raise InputError(
        f"too few cases for a dataset: {n_cases}, and the minimum is {MIN_CASES} ({exclusions}). "
        "Shorten the windows or match on fewer covariates."
    )
