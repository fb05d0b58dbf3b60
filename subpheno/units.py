"""Units as laboratories spell them, and the factors that convert between them."""

import math
import re
import unicodedata

from subpheno.data import Lab

STANDARD_SPELLINGS = {
    "iu/l": "u/l",
    "units/l": "u/l",
    "k/ul": "10^9/l",
    "10^3/ul": "10^9/l",
    "/nl": "10^9/l",
    "10^3/mm3": "10^9/l",
    "k/mm3": "10^9/l",
    "thou/ul": "10^9/l",
    "/mm3": "/ul",
    "/mm^3": "/ul",
    "/cumm": "/ul",
    "10^6/mm3": "10^12/l",
    "/pl": "10^12/l",
    "m/ul": "10^12/l",
    "10^6/ul": "10^12/l",
    "sec": "s",
    "lbs": "lb",
    "lb_av": "lb",
    "lb_us": "lb",
    "10^-3.eq/l": "meq/l",
    "mg%": "mg/dl",
}
# In a count of cells, G/L and T/L are giga and tera per litre, and not grams.
COUNT_SPELLINGS = {"g/l": "10^9/l", "t/l": "10^12/l"}
COUNTS_PER_LITRE = {"/ul": 1e6, "10^6/l": 1e6, "10^9/l": 1e9, "10^12/l": 1e12}
SI_PREFIXES = {"": 1.0, "d": 1e-1, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12}
# The factors from one unit to another that do not depend on the substance.
FIXED_FACTORS = {
    ("lb", "kg"): 0.45359237,
    ("g", "kg"): 1e-3,
    ("l", "ml"): 1e3,
    ("l/l", "%"): 100.0,
    ("kpa", "mmhg"): 7.50062,
    ("ukat/l", "u/l"): 60.0,
}
CONCENTRATION = re.compile(
    r"(?P<amount_prefix>[dmunp]?)(?P<amount>g|mol|eq)/(?P<volume_prefix>[dmunp]?)l"
)


def unit_key(unit: str) -> str:
    """Return the standard spelling of a unit, by which units are compared.

    >>> [unit_key(unit) for unit in ("x10*3/µL", "10⁹/L", "mcmol / L", "mm[Hg]", "cells/mm³")]
    ['10^9/l', '10^9/l', 'umol/l', 'mmhg', '/ul']
    """
    key = re.sub(r"10(?=[¹²³⁶⁹])", "10^", unit)
    key = unicodedata.normalize("NFKC", key).casefold()
    key = re.sub(r"\s|^[x\u00d7]|[\[\]]|\{.*?\}|cells", "", key)
    key = key.replace("μ", "u").replace("mc", "u")
    key = re.sub(r"^10[*e]+", "10^", key)
    return STANDARD_SPELLINGS.get(key, key)


def is_concentration(unit: str) -> bool:
    """Whether a unit is a mass, an amount or a charge per volume."""
    return CONCENTRATION.fullmatch(unit_key(unit)) is not None


def conversion_factor(unit: str, lab: Lab) -> float:
    """Return the factor that converts a value from `unit` to `lab.unit`, or NaN if it is unknown.

    >>> round(88.4 * conversion_factor("µmol/L", Lab("mg/dL", molar_mass=113.12)), 3)
    1.0
    """
    source_key = unit_key(unit)
    target_key = unit_key(lab.unit)
    if source_key == target_key:
        return 1.0
    counts = [COUNTS_PER_LITRE.get(COUNT_SPELLINGS.get(k, k)) for k in (source_key, target_key)]
    if counts[0] and counts[1]:
        return counts[0] / counts[1]
    source = CONCENTRATION.fullmatch(source_key)
    target = CONCENTRATION.fullmatch(target_key)
    if source is None or target is None:
        inverse = FIXED_FACTORS.get((target_key, source_key), math.nan)
        return FIXED_FACTORS.get((source_key, target_key), 1 / inverse)

    moles_per = {"g": 1 / lab.molar_mass, "mol": 1.0, "eq": 1 / lab.charge}
    factor = 1.0
    if source["amount"] != target["amount"]:
        factor = moles_per[source["amount"]] / moles_per[target["amount"]]
    factor = factor * SI_PREFIXES[source["amount_prefix"]] / SI_PREFIXES[source["volume_prefix"]]
    return factor * SI_PREFIXES[target["volume_prefix"]] / SI_PREFIXES[target["amount_prefix"]]
