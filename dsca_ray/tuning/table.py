"""A comparison's table, as terminal text, CSV, Markdown, LaTeX and a plot."""

import io
import re

import pandas as pd
from matplotlib.figure import Figure

from dsca_ray import storage
from dsca_ray.models.size import measure
from dsca_ray.spreadsheet import write_csv
from dsca_ray.survival.bootstrap import Estimate, compare
from dsca_ray.tuning.comparison import Comparison

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "λ": r"$\lambda$", "×": r"$\times$"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"} | {"[": "{[}", "]": "{]}"}


def tabulate(comparison: Comparison) -> pd.DataFrame:
    """Differences are from the first row that is DSCA itself, or else from the first row."""
    rows = comparison.rows
    reference = next((name for name, study in rows.items() if study.config.model.name == "dsca"), next(iter(rows)))
    config = rows[reference].config
    scores = compare(
        {name: comparison.predictions(name) for name in rows}, reference, config.report.bootstrap, config.seed
    )
    records = []
    for name, study in rows.items():
        c_index, difference = scores[name].c_index, scores[name].difference or Estimate(None, None, None)
        size = measure(study.config.model, study.bags.shape)
        records.append(
            {"variant": name, "model": study.config.model.name, "c_mean": c_index.value, "c_std": scores[name].std}
            | {"c_low": c_index.low, "c_high": c_index.high, "reference": reference, "difference": difference.value}
            | {"difference_low": difference.low, "difference_high": difference.high}
            | {"parameters": size.parameters, "macs": size.macs, "seeds": len(comparison.runs[name])}
            | {"run": comparison.runs[name][0].path}
        )
    table = pd.DataFrame(records)
    return table.astype({column: float for column in table if column.startswith(("c_", "difference"))})


def _cells(table: pd.DataFrame) -> list[list[str]]:
    def number(value: float, spec: str) -> str:
        return "n/a" if pd.isna(value) else format(value, spec)

    lines = [["Variant", "C (mean ± SD)", f"Difference from {table['reference'][0]} (95% CI)", "Parameters", "MACs"]]
    for row in table.itertuples():
        difference, low, high = (number(x, "+.3f") for x in (row.difference, row.difference_low, row.difference_high))
        lines.append(
            [
                " ".join(row.variant.split()),
                f"{number(row.c_mean, '.3f')} ± {number(row.c_std, '.3f')}",
                "reference" if row.variant == row.reference else f"{difference} ({low} to {high})",
                f"{row.parameters:,}",
                f"{row.macs / 1e9:.3g}G",
            ]
        )
    return lines


def as_text(table: pd.DataFrame) -> str:
    lines = _cells(table)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines)


def _as_markdown(table: pd.DataFrame) -> str:
    lines = [[re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell) for cell in line] for line in _cells(table)]
    lines.insert(1, ["---"] + ["--:"] * 4)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _as_latex(table: pd.DataFrame) -> str:
    escapes = str.maketrans(_LATEX)
    head, *body = (" & ".join(cell.translate(escapes) for cell in line) + r" \\" for line in _cells(table))
    return "\n".join([r"\begin{tabular}{lrrrr}", r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])


def _plot(table: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 1.3 + 0.32 * min(len(table), 120)), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    panels = (
        (left, table["c_mean"], "c", 0.5, "Harrell's C, mean over folds (95% CI)"),
        (right, table["difference"], "difference", 0, f"Paired difference from {table['reference'][0]} (95% CI)"),
    )
    for axes, values, prefix, neutral, title in panels:
        axes.axvline(neutral, color="0.6", linestyle="--", linewidth=1)
        axes.hlines(table.index, table[f"{prefix}_low"], table[f"{prefix}_high"], color="#0072b2")
        axes.plot(values, table.index, "o", color="#0072b2")
        axes.set_xlabel(title, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    left.set_yticks(table.index, table["variant"], parse_math=False)
    left.set_ylim(len(table) - 0.5, -0.5)
    return figure


def write_table(table: pd.DataFrame, folder: str) -> None:
    write_csv(storage.join(folder, "comparison.csv"), table)
    storage.write_text(storage.join(folder, "comparison.md"), _as_markdown(table))
    storage.write_text(storage.join(folder, "comparison.tex"), _as_latex(table))
    figure = _plot(table)
    for kind in ("png", "svg"):
        image = io.BytesIO()
        figure.savefig(image, format=kind, dpi=150)
        storage.write_bytes(storage.join(folder, f"comparison.{kind}"), image.getvalue())
