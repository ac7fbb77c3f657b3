"""What a table says of its patients besides their outcome: covariates and site."""

from contextlib import suppress

import pandas as pd

from dsca_ray.cohort import vocabulary as names
from dsca_ray.cohort.clinical import ClinicalTable
from dsca_ray.cohort.ids import tcga_site
from dsca_ray.cohort.values import count_numbers, value_key
from dsca_ray.errors import InputError

UNKNOWN_SITE = "unknown"

_MOST_CATEGORIES = 12  # for a column that mixes numbers and text, such as stages 1, 2, 3a and 3b


def _values(table: ClinicalTable, column: str, patients: pd.Series, *, text: bool = False) -> pd.Series:
    values = table.text(column)
    given = values.dropna()
    numeric = 0 if text else count_numbers(given)
    if numeric and (numeric == len(given) or (numeric > len(given) / 2 and given.nunique() > _MOST_CATEGORIES)):
        values = table.numbers(column)
    else:
        spellings = sorted(given.unique(), reverse=True)
        usual = {cell.casefold(): cell for cell in spellings}  # Female and FEMALE are one category
        values = values.map({cell: usual[cell.casefold()] for cell in spellings})
    if primary := table.first([names.GDC_PRIMARY_DIAGNOSIS]):  # GDC has rows for earlier and later cancers too
        values = values.where(table.rows[primary].map(value_key) != "0")
    found = table.per_patient(values, patients, f"values of `{column}`")
    return found.where(found.notna(), float("nan"))


def read_covariates(table: ClinicalTable, patients: pd.Series, outcome_columns: tuple[str | None, ...]) -> pd.DataFrame:
    covariates = {}
    for name in table.settings.covariates:
        column = table.named(name, "covariates")
        if column in outcome_columns:
            raise InputError(f"{table.path}: `{column}` is part of the outcome. Remove it from cohort.covariates.")
        covariates[name] = _values(table, column, patients)
        if covariates[name].isna().all():
            raise InputError(f"{table.path}: `{column}` holds no values. Remove it from cohort.covariates.")
    return pd.DataFrame(covariates, index=sorted(set(patients)))


def read_sites(table: ClinicalTable, patients: pd.Series) -> tuple[pd.Series, str] | None:
    """Each patient's site, and where it is from."""
    if column := table.chosen("site_column"):
        return _values(table, column, patients, text=True).fillna(UNKNOWN_SITE), f"`{column}`"
    barcodes = pd.Series({patient: tcga_site(patient) for patient in patients.unique()})
    if barcodes.notna().all():
        return barcodes, "the barcode's tissue source site"
    with suppress(InputError):  # nobody asked for it, and a `site` that varies within a patient is anatomical
        if (column := table.only(names.SITE, "the site", "site_column")) and table.text(column).notna().any():
            return _values(table, column, patients, text=True).fillna(UNKNOWN_SITE), f"`{column}`"
    return None
