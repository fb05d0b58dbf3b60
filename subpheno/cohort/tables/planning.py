"""Drafting the plan, in the order in which its decisions depend on each other."""

from subpheno.cohort.tables.export import Export
from subpheno.cohort.tables.features import plan_features
from subpheno.cohort.tables.follow_up import plan_follow_up
from subpheno.cohort.tables.named import apply_filters, plan_named_columns
from subpheno.cohort.tables.plan import (
    CODES,
    EVENT_ROLES,
    EVENTS,
    SINGLE_ROLES,
    STAYS,
    Entry,
    Plan,
    Role,
)
from subpheno.cohort.tables.remaining import plan_remaining_columns
from subpheno.cohort.tables.results import PRESSURE_SUFFIXES
from subpheno.cohort.tables.stays import plan_covariates
from subpheno.cohort.tables.structure import plan_derived_rows, plan_start, plan_structure
from subpheno.data import Cohort
from subpheno.settings.sources import CohortSettings


def draft_plan(export: Export) -> None:
    """Give every column of `export.plan` a role. After an error, it holds what was decided."""
    plan_named_columns(export)
    _check_roles(export)
    apply_filters(export)
    plan_structure(export)
    if export.windowed:
        plan_start(export)
        plan_follow_up(export)
    plan_derived_rows(export)
    plan_remaining_columns(export)
    plan_features(export)
    plan_covariates(export)


def _check_roles(export: Export) -> None:
    """Refuse roles that the user gave to several columns, or to a column of the wrong table."""
    for role in SINGLE_ROLES:
        entries = export.plan.having(role)
        if len(entries) > 1:
            raise export.error(
                entries[1],
                f"{entries[0].column!r} also has the role {role.value!r} in the plan. Keep one.",
            )
    for entry in export.plan.having(*EVENT_ROLES, Role.FEATURE, table=STAYS):
        raise export.error(
            entry,
            f"only a column of the events can have the role {entry.role.value!r}. To group the "
            "patients by a column of the stays, give it the role 'baseline feature'.",
        )
    for entry in export.plan.having(Role.FEATURE, table=EVENTS):
        uses = export.plan.having(Role.OUTCOME, Role.TREATMENT, table=EVENTS)
        for other in uses:
            if other.column == entry.column:
                raise export.error(entry, f"the {other.role} cannot also be a feature.")


def mark_unused_features(plan: Plan, cohort: Cohort, settings: CohortSettings) -> None:
    """Record in the plan which of its features were then left out of the cohort."""
    if settings.matching.target is not None:
        return  # Any code can be the target, or be selected for it.
    reason = "is not among --features"
    if not settings.features:
        reason = "has no value near the window, or fewer than others have (see --max_features)"
    used = set(cohort.features)
    for entry in plan.having(Role.FEATURE):
        if used.isdisjoint(entry.name + suffix for suffix in ("", *PRESSURE_SUFFIXES)):
            entry.decide(Role.IGNORED, reason)


def plan_of_source(cohort: Cohort) -> Plan:
    """List the features and covariates of a built-in source, so that users can rename them."""
    reason = f"is read from {cohort.description.source}"
    plan = Plan()
    for name, unit in zip(cohort.features, cohort.units, strict=True):
        if name not in cohort.description.baseline_features:
            plan.entries.append(Entry(CODES, name, Role.FEATURE, name, unit=unit, reason=reason))
    for name in cohort.table.columns.drop(["id", "patient"], errors="ignore"):
        plan.entries.append(Entry(STAYS, name, Role.COVARIATE, name, reason=reason))
    return plan
