"""What a trajectory study must report, and where this one does. A {name} is a cross-reference."""

from typing import Any

from subpheno.data import Cohort

CHECKLIST_SOURCE = (
    "The numbers follow GRoLTS (van de Schoot et al., Structural Equation Modeling, 2017), which "
    "was written for growth mixture models. The wording is adapted to this method."
)
AUTHORS = "to be written by the authors"


def checklist(clustering: dict[str, Any], cohort: Cohort, validated: bool) -> list[list[str]]:
    """List each item with its answer, from the record of step 02.

    `validated` is whether step 03 has run. A baseline study has no trajectories, and no checklist.
    """
    if cohort.X.shape[1] == 1:
        return []
    timed = bool(cohort.description.bin_hours)
    audited = "{audit} relates the amount to the groups; other correlates are " if validated else ""
    within_groups = f"None is modelled; any comparison with a mixture model is {AUTHORS}"
    certainty = "{cluster_consensus} and {consensus_cdf}, in place of entropy"
    shapes = "Methods, second paragraph: none is imposed"
    if clustering["other"]:
        within_groups = "{alternative} compares a latent class model with the networks' groups"
    if clustering["from_mixtures"]:
        certainty = "{mixture_fit} gives the entropy"
        shapes = "Methods, third paragraph"
    return [
        ["1", "The time axis and its origin", "Methods, first paragraph" if timed else AUTHORS],
        ["2", "How the times of measurement vary within a step", AUTHORS],
        ["3a", "Why values are missing, and what is assumed about that", AUTHORS],
        [
            "3b",
            "Which variables are associated with missing data or exclusion",
            f"{{flow}}; {audited}{AUTHORS}",
        ],
        ["3c", "How missing values were handled", "Methods, second paragraph"],
        ["4", "How each measurement is distributed", "{profile}"],
        ["5", "The software", "Methods, last paragraph"],
        [
            "6a",
            "Other assumptions about variation within groups",
            within_groups,
        ],
        [
            "6b",
            "Other assumptions about how that variation differs between groups",
            "{baselines} compares other methods of grouping" if validated else AUTHORS,
        ],
        ["7", "Which shapes of trajectory were allowed", shapes],
        ["8", "The role of covariates", "Methods, first paragraph"],
        ["9", "Random starts, and the length of fitting", "Methods, second and third paragraphs"],
        ["10", "How the number of groups was chosen", "Methods, third paragraph; {k_stability}"],
        [
            "11",
            "All solutions that were fitted, and whether one group would do",
            "{sizes}; {gaps}" if validated else f"{{sizes}}; the case for one group is {AUTHORS}",
        ],
        ["12", "The size of each group in each solution", "{sizes}"],
        [
            "13",
            "The certainty of classification",
            certainty,
        ],
        ["14a", "A plot of each final group's trajectory", "{trajectories}"],
        [
            "14b",
            "That plot for the other solutions",
            f"{{k_flow}} shows how they nest; the plots are {AUTHORS}, with --k",
        ],
        [
            "14c",
            "Individual trajectories beside that of their group",
            f"Omitted, because they could identify patients; {AUTHORS}",
        ],
        ["15", "The characteristics of the final groups", "{profile}"],
        [
            "16",
            "Where the code and settings are available",
            f"The .json records in results/ hold the settings; their deposit is {AUTHORS}",
        ],
    ]
