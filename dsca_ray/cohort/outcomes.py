"""Each patient's time and event, from whichever columns a table has for them."""

from dataclasses import dataclass

import pandas as pd

from dsca_ray import storage
from dsca_ray.cohort import vocabulary as names
from dsca_ray.cohort.clinical import ClinicalTable
from dsca_ray.cohort.events import read_events
from dsca_ray.cohort.ids import patient_id
from dsca_ray.cohort.values import day_numbers
from dsca_ray.config.cohort import CohortSettings
from dsca_ray.errors import InputError
from dsca_ray.tables import column_key, some

_GDC_FOLLOW_UP = "follow_up.tsv"


@dataclass(frozen=True)
class Outcomes:
    time: pd.Series  # by patient; NaN where missing
    event: pd.Series  # 1.0, 0.0 or NaN
    unit: str
    endpoint: str  # such as "os", or ""
    time_reading: str
    event_reading: str
    columns: tuple[str | None, ...]


def read_outcomes(table: ClinicalTable, patients: pd.Series) -> Outcomes:
    """`patients` gives each row's patient."""
    settings = table.settings
    dated = settings.start_date_column or settings.end_date_column or settings.event_date_column
    if dated and settings.time_column:
        raise InputError("Both cohort.time_column and date columns are set. Keep one or the other.")
    if not dated and (time := table.chosen("time_column") or _time_column(table)):
        return _from_time(table, patients, time)
    if not dated and settings.endpoint not in (None, "os"):
        raise _no_time(table)
    death, contact = table.first(names.DAYS_TO_DEATH), table.first(names.DAYS_TO_CONTACT)
    if not dated and death and contact:
        return _from_two_times(table, patients, death, contact)
    return _from_dates(table, patients)


def _no_time(table: ClinicalTable) -> InputError:
    if endpoints := sorted({names.TIMES.get(column_key(column), "") for column in table.rows} - {""}):
        wanted = names.ENDPOINTS[table.settings.endpoint or "os"]
        return InputError(f"{table.path} has no {wanted}. Set cohort.endpoint to one of {some(endpoints, 8)}.")
    return table.missing(
        f"the time of {names.ENDPOINTS[table.settings.endpoint]}" if table.settings.endpoint else "the follow-up time",
        "Set cohort.time_column, or for dates cohort.start_date_column and cohort.end_date_column",
    )


def _time_column(table: ClinicalTable) -> str | None:
    def of(*endpoints: str) -> str | None:
        keys = [key for key, own in names.TIMES.items() if own in endpoints and key != "t"]  # without `e`, a T stage
        return table.only(keys, "the time", "time_column")

    wanted = table.settings.endpoint or names.EVENTS.get(column_key(table.settings.event_column or ""), ("",))[0]
    if wanted and (own := of(wanted)):
        return own
    if wanted not in ("", "os"):
        return None
    usual = [time for time, event in names.USUAL_PAIRS.items() if table.first([event])]
    return table.only(usual, "the time", "time_column") or of("os", "")


def _event_column(table: ClinicalTable, endpoint: str, usual: str = "") -> str | None:
    def of(wanted: str) -> str | None:
        keys = [key for key, (own, _) in names.EVENTS.items() if own == wanted]
        return table.only(keys, "the event", "event_column")

    # Vital status is never taken for the event of another endpoint.
    fallback = {"os": "", "": "os"}.get(endpoint, endpoint)
    return table.chosen("event_column") or table.first([usual]) or of(endpoint) or of(fallback)


def _events(table: ClinicalTable, patients: pd.Series, column: str | None) -> tuple[pd.Series, str]:
    if column is None:
        raise table.missing("the event", "Set cohort.event_column and cohort.event_values")
    events, meaning = read_events(table, column)
    return table.per_patient(events, patients, f"outcomes in `{column}`"), f"`{column}` ({meaning})"


def _unit(table: ClinicalTable, column: str) -> str:
    key = column_key(column)
    unit = next((unit for unit, words in names.UNITS.items() if set(words) & set(key.split("_"))), "")
    if unit and table.settings.time_unit not in (None, unit):
        raise InputError(f"{table.path}: `{column}` is in {unit}. Remove cohort.time_unit, which converts nothing.")
    in_days = (key == "t" and table.first(["pathology_id"])) or (  # the DSCA authors'; TCGA-CDR and Xena
        key.removesuffix("_time") in names.ENDPOINTS
        and (table.first(["bcr_patient_barcode"]) or "_PATIENT" in map(str.upper, table.rows))
    )
    return unit or table.settings.time_unit or ("days" if in_days else "")


def _from_time(table: ClinicalTable, patients: pd.Series, column: str) -> Outcomes:
    settings, key = table.settings, column_key(column)
    of_time = names.TIMES.get(key, "")
    # Columns are paired unasked only where both names are known: `months_to_relapse` does not go with `vital_status`.
    if key in names.TIMES:
        status = _event_column(table, of_time or settings.endpoint or "", names.USUAL_PAIRS.get(key, ""))
    else:
        status = table.chosen("event_column") or table.only(names.USUAL_PAIRS.values(), "the event", "event_column")
    status_key = column_key(status or "")
    if status and status_key not in names.EVENTS and of_time and not (settings.time_column or settings.endpoint):
        raise InputError(f"{table.path}: is `{column}` the time that goes with `{status}`? Set cohort.time_column.")
    events, event_reading = _events(table, patients, status)
    endpoints = {of_time, names.EVENTS.get(status_key, ("",))[0], settings.endpoint or ""} - {""}
    if len(endpoints) > 1:
        raise InputError(
            f"{table.path}: `{column}`, `{status}` and cohort.endpoint mix the endpoints {some(sorted(endpoints))}. "
            "Name columns of one endpoint."
        )
    unit = _unit(table, column)
    times = table.numbers(column, thousands=unit not in ("months", "years"))  # so 12,345 months is not ambiguous
    times = table.per_patient(times, patients, f"outcomes in `{column}`")
    endpoint = endpoints.pop() if endpoints else "os" if "vital_status" in status_key else ""
    return Outcomes(times, events, unit, endpoint, f"`{column}`", event_reading, (column, status))


def _from_two_times(table: ClinicalTable, patients: pd.Series, death: str, contact: str) -> Outcomes:
    """GDC: the dead have their time in one column, the living in another."""
    vital = table.first(["vital_status", "demographic_vital_status"])
    status = table.chosen("event_column") or vital or _event_column(table, "os")
    events, event_reading = _events(table, patients, status)
    to_death = table.per_patient(table.numbers(death), patients, f"outcomes in `{death}`")
    to_contact = table.numbers(contact).groupby(patients).max()
    reading = f"`{death}` for the dead, else the latest `{contact}`"
    beside = storage.join(storage.parent(table.path), _GDC_FOLLOW_UP)
    if column_key(contact).startswith("diagnoses") and storage.exists(beside):
        to_contact = pd.concat([to_contact, _last_visits(beside)], axis=1).max(axis=1).reindex(events.index)
        reading += f" or visit in {_GDC_FOLLOW_UP}"
    elif to_contact[events == 0].isna().mean() > 0.5:
        raise InputError(
            f"{table.path}: most living patients have no `{contact}`, and leaving them out would bias the study. "
            f"Put GDC's {_GDC_FOLLOW_UP} beside it."
        )
    times = to_death.where(events == 1, to_contact)
    return Outcomes(times, events, "days", "os", reading, event_reading, (death, contact, status))


def _last_visits(path: str) -> pd.Series:
    patient, days = "cases.submitter_id", "follow_ups.days_to_follow_up"
    visits = ClinicalTable.read(path, CohortSettings(patient_column=patient, time_column=days))
    patients = visits.rows[visits.named(patient, "patient_column")].map(patient_id)
    return visits.numbers(visits.named(days, "time_column")).groupby(patients).max()


def _from_dates(table: ClinicalTable, patients: pd.Series) -> Outcomes:
    settings = table.settings
    overall = settings.endpoint in (None, "os")
    start, end, happened = (
        table.chosen(setting) or table.only(keys, what, setting)
        for keys, what, setting in (
            (names.START_DATE, "the date that times count from", "start_date_column"),
            (names.END_DATE, "the date of last contact", "end_date_column"),
            (names.DEATH_DATE if overall else (), "the date of the event", "event_date_column"),
        )
    )
    if not start or not end:
        raise _no_time(table)
    columns = list(dict.fromkeys(filter(None, (start, end, happened))))
    days = day_numbers(table.rows[columns], table.path, settings.date_format)
    began, times = table.per_patient(days[start], patients, f"dates in `{start}`"), days[end].groupby(patients).max()
    status = _event_column(table, settings.endpoint or "")
    reading = f"from `{start}` to `{end}`"
    if happened:
        when = table.per_patient(days[happened], patients, f"outcomes in `{happened}`")
        implied = when.notna().astype(float), f"a date in `{happened}`"
        events, event_reading = _events(table, patients, status) if status else implied
        if (contradicted := events.index[(events == 0) & when.notna()]).any():
            raise InputError(
                f"{table.path}: patient {contradicted[0]} has a date in `{happened}` but no event in `{status}`. "
                "Correct the table, or set cohort.event_column and cohort.event_date_column to a matching pair."
            )
        times, reading = when.where(events == 1, times), f"{reading}, or to `{happened}` after an event"
    else:
        events, event_reading = _events(table, patients, status)
    endpoint = settings.endpoint or ("os" if column_key(happened or "") in names.DEATH_DATE else "")
    return Outcomes(times - began, events, "days", endpoint, reading, event_reading, (end, happened, status))
