"""What a trajectory study must report, and where this one does. A {name} is a cross-reference."""

CHECKLIST_SOURCE = (
    "The numbers follow GRoLTS (van de Schoot et al., Structural Equation Modeling, 2017), which "
    "was written for growth mixture models. The wording is adapted to this method."
)
AUTHORS = "to be written by the authors"


def checklist(timed: bool, validated: bool) -> list[list[str]]:
    """`timed` is whether the width of a time step is known."""
    audited = "{audit} relates the amount to the groups; other correlates are " * validated
    return [
        ["1", "The time axis and its origin", "Methods, first paragraph" if timed else AUTHORS],
        ["2", "How the times of measurement vary within a step", AUTHORS],
        ["3a", "Why values are missing, and what is assumed about that", AUTHORS],
        ["3b", "What goes with being unmeasured or left out", f"{{flow}}; {audited}{AUTHORS}"],
        ["3c", "What was done about missing values", "Methods, second paragraph"],
        ["4", "How each measurement is distributed", "{profile}"],
        ["5", "The software", "Methods, last paragraph"],
        [
            "6a",
            "Other assumptions about variation within groups",
            f"None is modelled; any comparison with a mixture model is {AUTHORS}",
        ],
        [
            "6b",
            "Other assumptions about how that variation differs between groups",
            "{baselines} has other ways to split the patients" if validated else AUTHORS,
        ],
        ["7", "Which shapes of course were allowed", "Methods, second paragraph: none is imposed"],
        ["8", "The role of covariates", "Methods, third paragraph: none shapes the groups"],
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
            "How sharply patients are classified",
            "{cluster_consensus} and {consensus_cdf}, in place of entropy",
        ],
        ["14a", "A plot of each final group's course", "{trajectories}"],
        [
            "14b",
            "That plot for the other solutions",
            f"{{k_flow}} shows how they nest; the plots are {AUTHORS}, with --k",
        ],
        [
            "14c",
            "Single patients' courses beside their group's",
            f"Left out, as they could identify patients; {AUTHORS}",
        ],
        ["15", "The final groups in numbers", "{profile}"],
        [
            "16",
            "Where the code and settings can be had",
            f"The .json records in results/ hold the settings; their deposit is {AUTHORS}",
        ],
    ]
