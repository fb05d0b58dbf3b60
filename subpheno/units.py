"""Units as labs spell them, and the factors between them."""

import math
import re

from subpheno.data import Lab

SPELLINGS = {
    "iu/l": "u/l",
    "units/l": "u/l",
    "k/ul": "10^9/l",
    "10^3/ul": "10^9/l",
    "/nl": "10^9/l",
    "m/ul": "10^12/l",
    "10^6/ul": "10^12/l",
    "sec": "s",
    "lbs": "lb",
    "mg%": "mg/dl",
}
PREFIXES = {"": 1.0, "d": 1e-1, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12}
FIXED = {("lb", "kg"): 0.45359237, ("g", "kg"): 1e-3, ("l", "ml"): 1e3, ("l/l", "%"): 100.0}
FIXED |= {("kpa", "mmhg"): 7.50062, ("/ul", "10^9/l"): 1e-3, ("ukat/l", "u/l"): 60.0}
CONCENTRATION = re.compile(r"([dmunp]?)(g|mol|eq)/([dmunp]?)l")


def unit_key(unit: str) -> str:
    """
    >>> unit_key("x10*3/µL"), unit_key("mcmol / L")
    ('10^9/l', 'umol/l')
    """
    key = re.sub(r"\s|^x", "", unit.casefold()).replace("μ", "u").replace("mc", "u")
    key = re.sub(r"^10[*e]+", "10^", key)
    return SPELLINGS.get(key, key)


def conversion(unit: str, lab: Lab) -> float:
    """What takes a value in `unit` to the lab's own. NaN where that is not known.

    >>> round(88.4 * conversion("µmol/L", Lab("mg/dL", molar_mass=113.12)), 3)
    1.0
    """
    keys = unit_key(unit), unit_key(lab.unit)
    first, second = map(CONCENTRATION.fullmatch, keys)
    if keys[0] == keys[1] or not (first and second):
        return 1.0 if keys[0] == keys[1] else FIXED.get(keys, math.nan)
    moles = {"g": 1 / lab.molar_mass, "mol": 1.0, "eq": 1 / lab.charge}
    kind = 1.0 if first[2] == second[2] else moles[first[2]] / moles[second[2]]
    return (
        kind * PREFIXES[first[1]] / PREFIXES[first[3]] * PREFIXES[second[3]] / PREFIXES[second[1]]
    )
