"""The synthetic demo: ICU stays and outpatient histories whose true structure is known.

No patient here is real.
"""

from subpheno.cohort.sources.demo_histories import LEAD_DAYS, MARKERS, SIGNS, read_histories
from subpheno.cohort.sources.demo_stays import read

__all__ = ["LEAD_DAYS", "MARKERS", "SIGNS", "read", "read_histories"]
