"""One table, saved in the ways that people and spreadsheets save it."""

import csv
import gzip
import io
import re
import zipfile

import pandas as pd

from dsca_ray.cohort.load import load_cohort
from dsca_ray.config.cohort import CohortSettings


def text(rows, separator=",", end="\n", **dialect):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator=end, **dialect).writerows(rows)
    return out.getvalue()


def decimal_commas(rows):
    return [[re.sub(r"^(-?\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]


def _zipped(rows):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("table.csv", text(rows))
        archive.writestr("__MACOSX/._table.csv", b"\0\5")
    return out.getvalue()


def _workbook(rows):
    out = io.BytesIO()
    with pd.ExcelWriter(out, engine="openpyxl") as book:
        pd.DataFrame([["Notes"], ["Exported for the study"]]).to_excel(book, sheet_name="Notes")
        pd.DataFrame(rows).to_excel(book, sheet_name="Data", header=False, index=False, startrow=2, startcol=1)
    return out.getvalue()


SAVINGS = {
    "semicolons.csv": lambda rows: text(rows, ";"),
    "decimal commas.csv": lambda rows: text(decimal_commas(rows), ";"),
    "tabs.txt": lambda rows: text(rows, "\t"),
    "byte-order mark.CSV": lambda rows: "\ufeff" + text(rows, end="\r\n"),
    "old mac.csv": lambda rows: text(rows, end="\r", quoting=csv.QUOTE_ALL),
    "title.csv": lambda rows: 'The "main cohort; time, in full\nExported,2024-01-31\n\n' + text(rows),
    "blank rows.csv": lambda rows: text([[], rows[0], [" "], *rows[1:], [""] * len(rows[0]), []]),
    "header case.csv": lambda rows: text([[f" {name.swapcase()} " for name in rows[0]], *rows[1:]]),
    "all at once.csv": lambda rows: (
        "\ufeffCohort\n\n" + text([[*map(str.upper, rows[0])], [], *decimal_commas(rows[1:])], ";")
    ),
    "table.csv.zip": _zipped,
    "table.tsv.gz": lambda rows: gzip.compress(text(rows, "\t").encode()),
    "table.xlsx": _workbook,
    "table.parquet": lambda rows: pd.DataFrame(rows[1:], columns=rows[0]).to_parquet(),
}


def save(folder, name, content):
    """`content` is text, bytes, or rows to be saved as `name` says."""
    content = content if isinstance(content, str | bytes) else SAVINGS[name](content)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(folder / name)


def cohort_of(folder, content, slides=None, unusable=None, **settings):
    slides = dict.fromkeys(slides) if isinstance(slides, list) else slides
    return load_cohort(save(folder, "labels.csv", content), CohortSettings(**settings), slides, unusable or {})


def outcomes(cohort):
    return {patient: (row.time, row.event) for patient, row in cohort.patients.iterrows()}


def left_out(cohort):
    return {slide or patient: reason for patient, slide, reason in cohort.exclusions.to_numpy()}
