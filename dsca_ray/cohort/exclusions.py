"""Who and what is left out of a study, and why. A reason's details, if any, follow a colon."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd


class Exclusion(NamedTuple):
    patient_id: str  # "" where an id does not apply
    slide_id: str
    reason: str


def exclusion_table(exclusions: Iterable[tuple[str, str, str]]) -> pd.DataFrame:
    return pd.DataFrame(sorted(set(exclusions)), columns=list(Exclusion._fields), dtype=object)


def count_reasons(exclusions: pd.DataFrame) -> dict[str, int]:
    """Commonest first."""
    return dict(Counter(reason.partition(":")[0] for reason in exclusions["reason"]).most_common())


def describe_exclusions(exclusions: pd.DataFrame) -> str:
    return "; ".join(f"{reason} ({count:,})" for reason, count in count_reasons(exclusions).items()) or "nothing"
