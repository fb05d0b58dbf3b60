"""Step 03's findings in plain words, for the terminal and the report alike."""

from typing import Any

from subpheno.report.words import known, with_interval

VERDICTS = {
    "clusters": (
        "Natural clusters: gaps in the test patients' data separate {islands} islands ({list})."
    ),
    "continuum": (
        "A continuum: no gap separates the groups. They can be useful strata, but they are not "
        "natural clusters."
    ),
    "undecided": "Undecided: there are too few test patients to tell clusters from a continuum.",
}


def verdict(findings: dict[str, Any]) -> str:
    islands = findings["islands"]
    listed = "; ".join(" + ".join(island) for island in islands)
    return VERDICTS[findings["verdict"]].format(islands=len(islands), list=listed)


def sentences(findings: dict[str, Any]) -> list[str]:
    lines = [verdict(findings), _stability(findings["stability"])]
    for row in findings["baselines"]:
        lines.append(
            f"{row['method']}: group AUROC {_estimate(row, 'auroc')}, lab R² "
            f"{_estimate(row, 'lab_r2')}."
        )
    return [*lines, *map(_added, findings["added_value"]), _audit(findings["audit"])]


def summary(findings: dict[str, Any]) -> list[str]:
    """The same, less what the table of baselines shows."""
    return [
        _stability(findings["stability"]),
        *map(_added, findings["added_value"]),
        _audit(findings["audit"]),
    ]


def _estimate(row: dict[str, Any], name: str, form: str = ".2f") -> str:
    return with_interval(row[name], row[f"{name}_low"], row[f"{name}_high"], form)


def _stability(stability: dict[str, Any]) -> str:
    if "skipped" in stability:
        return f"Stability was not tested: {stability['skipped']}."
    by_reading: dict[str, list[str]] = {}
    for group in stability["groups"]:
        by_reading.setdefault(group["reading"], []).append(group["group"])
    readings = " ".join(
        f"{reading.capitalize()}: {', '.join(names)}." for reading, names in by_reading.items()
    )
    return (
        f"Retrained {len(stability['reruns'])} times on resampled patients with new seeds, the "
        f"groups came back with ARI {stability['ari']:.2f} and NMI {stability['nmi']:.2f}, where "
        f"1 is identical. {readings}"
    )


def _added(row: dict[str, Any]) -> str:
    if not known(row["gain"]):
        return f"What the groups add to {row['added_to']} is not estimable."
    doubt = "" if row["gain_low"] > 0 or row["gain_high"] < 0 else ", which could be chance"
    return (
        f"Added to {row['added_to']}, the groups take AUROC from {row['auroc_without']:.2f} to "
        f"{row['auroc_with']:.2f}: a change of {_estimate(row, 'gain', '+.3f')}{doubt}."
    )


def _audit(rows: list[dict[str, Any]]) -> str:
    listed = "; ".join(f"{row['factor']} {max(row['adjusted'], 0):.2f}" for row in rows)
    notable = " and ".join(row["factor"] for row in rows if row["notable"])
    reading = (
        f"The groups partly follow {notable}"
        if notable
        else "The groups hardly follow how patients were recorded"
    )
    return f"{reading} (adjusted mutual information: {listed})."
