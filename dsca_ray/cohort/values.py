"""Numbers and dates from a table's text. What can be read two ways is a question, not a guess."""

import re
import unicodedata

import numpy as np
import pandas as pd

from dsca_ray.errors import InputError

_MISSING = re.compile(
    r"|'?-+|[.?–—]|n/?a|n\.a\.|nan|nat|<na>|null|missing|unknown|not (reported|available|applicable|allowed to collect)"
    r"|\[[a-z ]+\]|#[a-z/0]+[!?]?",  # TCGA's [Not Available]; a spreadsheet's #N/A and #DIV/0!
    re.IGNORECASE,
)
_MARKS = {"point": (".", ",' "), "comma": (",", ".' ")}  # the decimal mark, and those between thousands
_ROWS_OF_A_FIXED_FORMAT = 10
_DATE_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d.%m.%y"),
    *(
        f"{order}{mark}{year}".replace(" ", mark)
        for order in ("%d %m", "%m %d")
        for mark in "/-"
        for year in ("%Y", "%y")
    ),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y"),
)


def present(cells: pd.Series) -> pd.Series:
    """The cells that hold a value."""
    return cells[~cells.isin([cell for cell in cells.unique() if _MISSING.fullmatch(cell)])]


def value_key(cell: str) -> str:
    """Equal for spellings of one value: `Dead` and `DEAD`; `1`, `1.0`, `yes` and `TRUE`."""
    text = " ".join(unicodedata.normalize("NFKC", cell).casefold().split())
    if re.fullmatch(r"\d{1,9}[.,]0+|\d([.,]\d+)?e\+0\d", text):
        return f"{float(text.replace(',', '.')):.10g}"
    return {"true": "1", "yes": "1", "y": "1", "false": "0", "no": "0", "n": "0"}.get(text, text)


def _read_numbers(cells: pd.Series, style: str, thousands: bool) -> pd.Series:
    decimal, groups = _MARKS[style]
    grouped = rf"[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|" if thousands else ""
    pattern = re.compile(rf"[-+]?(?:(?:{grouped}\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d{{1,2}})?")
    plain = str.maketrans(decimal, ".", groups)

    def read(cell: str) -> float:
        text = unicodedata.normalize("NFKC", cell).replace("−", "-")
        return float(text.translate(plain)) if len(text) < 100 and pattern.fullmatch(text) else np.nan

    return cells.map({cell: read(cell) for cell in cells.unique()}).astype(float)


def count_numbers(cells: pd.Series) -> int:
    return max(_read_numbers(cells, style, True).count() for style in _MARKS)


def numbers(cells: pd.Series, path: str, decimal: str | None = None, *, thousands: bool = True) -> pd.Series:
    """Floats, NaN where missing. One decimal mark must fit the whole column."""
    given = present(cells)
    readings = {style: _read_numbers(given, style, thousands) for style in ([decimal] if decimal else _MARKS)}
    best = max(readings.values(), key=pd.Series.count)
    if best.isna().any():
        row = best.isna().idxmax()
        raise InputError(
            f"{path}, row {row}: `{given[row]:.80}` in column `{cells.name}` is not a number like the others. "
            "Correct it, or empty the cell if the value is unknown."
        )
    fitting = [reading for reading in readings.values() if reading.notna().all()]
    if len(fitting) > 1 and (differs := fitting[0] != fitting[1]).any():
        # A column with three digits after the mark in every row was written to three decimals.
        if differs.all() and len(given) >= _ROWS_OF_A_FIXED_FORMAT:
            return min(fitting, key=lambda reading: reading.abs().sum()).reindex(cells.index)
        row = differs.idxmax()
        raise InputError(
            f"{path}, row {row}: `{given[row]}` in column `{cells.name}` may be {fitting[0][row]:g} or "
            f"{fitting[1][row]:g}. Which is the decimal mark? Set cohort.decimal=point or cohort.decimal=comma."
        )
    return best.reindex(cells.index)


def day_numbers(columns: pd.DataFrame, path: str, date_format: str | None) -> pd.DataFrame:
    """Dates as days from some origin, NaN where missing. One format must fit all the columns."""
    cells = present(columns.stack())
    if not date_format:
        cells = cells.str.replace(r"[ T]\d\d?:\d\d.*$", "", regex=True)
    distinct = pd.Series(cells.unique(), index=cells.unique(), dtype=object)

    def read(pattern: str) -> pd.Series:
        try:
            dates = pd.to_datetime(distinct, format=pattern, errors="coerce", utc=True)
        except ValueError as error:
            raise InputError(f"cohort.date_format: {error}. Write it like %d/%m/%Y.") from None
        return (dates - pd.Timestamp(0, tz="UTC")).dt.days.astype(float)

    readings = {pattern: read(pattern) for pattern in ([date_format] if date_format else _DATE_FORMATS)}
    readings["serial"] = distinct.where(distinct.str.fullmatch(r"[1-6]\d{4}(\.0)?")).astype(float)  # a spreadsheet's
    pattern, best = max(readings.items(), key=lambda reading: reading[1].count())
    if best.isna().any():
        row, column = cells.map(best).isna().idxmax()
        raise InputError(
            f"{path}, row {row}: `{cells[row, column]:.80}` in column `{column}` is not a date like the others. "
            "Write all dates one way, such as 2024-01-31, or set cohort.date_format."
        )
    for other, days in readings.items():
        if days.notna().all() and not days.equals(best):
            raise InputError(
                f"{path}: does `{(days != best).idxmax()}` give the day or the month first? "
                f"Set cohort.date_format to {pattern} or {other}."
            )
    return cells.map(best).unstack().reindex(index=columns.index, columns=columns.columns)
