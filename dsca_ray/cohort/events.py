"""Which values of a status column mean that the event happened."""

import re

import pandas as pd

from dsca_ray.cohort.clinical import ClinicalTable
from dsca_ray.cohort.values import value_key
from dsca_ray.cohort.vocabulary import EVENTS
from dsca_ray.errors import InputError
from dsca_ray.tables import column_key, some

_WORDS = {
    **dict.fromkeys(("dead", "deceased", "died", "death", "event", "recurred/progressed", "progression"), True),
    **dict.fromkeys(("alive", "living", "censored", "no event", "diseasefree"), False),
}


def read_events(table: ClinicalTable, column: str) -> tuple[pd.Series, str]:
    """Each row's 1.0, 0.0 or NaN, and in words which value means what."""
    settings, cells = table.settings, table.rows[column]
    if settings.event_values or settings.censored_values:
        meanings = _as_set(table, column)
    else:
        meanings = {cell: _usual_meaning(cell, column) for cell in table.text(column).dropna().unique()}
    if unclear := sorted(cell for cell, meaning in meanings.items() if meaning is None):
        raise InputError(
            f"{table.path}, row {cells.isin(unclear).idxmax()}: does {some(unclear).replace(', ', ' or ')} in column "
            f"`{column}` mean that the event happened? Set cohort.event_values to the values that do, out of "
            f"{some(sorted(meanings), 10)}."
        )
    events, others = (sorted(cell for cell in meanings if meanings[cell] is wanted) for wanted in (True, False))
    return cells.map(meanings).astype(float), f"event: {some(events) or 'none'}; no event: {some(others) or 'none'}"


def _usual_meaning(cell: str, column: str) -> bool | None:
    key = value_key(cell)
    if coded := re.fullmatch(r"([01]) ?: ?(.+)", key):  # cBioPortal
        return _WORDS.get(coded[2], coded[1] == "1")
    one_means = EVENTS.get(column_key(column), ("", "unclear"))[1]
    if key in ("0", "1") and one_means != "unclear":
        return (key == "1") == (one_means == "event")
    return _WORDS.get(key)


def _as_set(table: ClinicalTable, column: str) -> dict[str, bool | None]:
    events, censored = (
        set(map(value_key, one)) for one in (table.settings.event_values, table.settings.censored_values)
    )
    if both := events & censored:
        raise InputError(f"{some(both)} is in both cohort.event_values and cohort.censored_values. Remove one.")
    keys = {cell: value_key(cell) for cell in table.rows[column].unique()}
    if absent := (events or censored) - set(keys.values()):
        raise InputError(
            f"{table.path}: column `{column}` never holds {some(sorted(absent))}. "
            f"Set cohort.{'event' if events else 'censored'}_values to some of {some(sorted(keys), 10)}."
        )
    rest = None if events and censored else bool(censored)
    named = dict.fromkeys(events, True) | dict.fromkeys(censored, False)
    given = set(table.text(column).dropna())
    return {cell: named.get(key, rest) for cell, key in keys.items() if key in named or cell in given}
