"""The page that `stlkit report` writes."""

from importlib.resources import files
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from jinja2 import Template
from markupsafe import Markup
from matplotlib.figure import Figure

from stlkit.evaluation.layer_errors import EXACT
from stlkit.evaluation.layers import OUTPUT, PIXELS
from stlkit.plots import as_output

READABLE = 0.5  # the least Spearman's ρ at which a strength counts as readable
_MEASURES = {
    "fitted": "Fitted error: f(g·x) against g·f(x), after the best matrix on the channels",
    "error": "Error: f(g·x) against g·f(x) as it is",
    "change": "Change: f(g·x) against f(x)",
    "strength": "Strength read back (Spearman's ρ)",
    "type": "Type named rightly (share of pairs)",
}


def exact_until(fitted: pd.Series) -> Markup:
    """In words, where equivariance ends. `fitted` has an error for each layer, in order."""
    known = fitted.dropna()
    if known.empty:
        return Markup("no layer could be measured")
    if known.max() <= EXACT:
        if known.index[-1] == fitted.index[-1]:
            return Markup("exact up to the output")
        return Markup("exact up to <code>{}</code>, unknown after it").format(known.index[-1])
    place = int(np.argmax(known > EXACT))
    words = Markup("lost at <code>{}</code>").format(known.index[place])
    if place > 0:
        words = Markup("exact up to <code>{}</code>, ").format(known.index[place - 1]) + words
    if fitted.get(OUTPUT, np.nan) <= EXACT:
        words += f", though the output is within {EXACT}"
    return words


def readable_until(strengths: pd.Series) -> str:
    """In words, how deep a strength can be read. `strengths` has a ρ for each layer, in order."""
    readable = strengths.index[strengths >= READABLE]
    if readable.empty:
        return "at no depth"
    return "at the output" if readable[-1] == strengths.index[-1] else f"last at {readable[-1]}"


def report_page(table: pd.DataFrame, **facts: Any) -> str:
    """`facts` are the template's: what was measured, and what the reader was warned of."""
    verdicts = {}
    for model, rows in table[table["layer"] != PIXELS].groupby("model", sort=False):
        by_type = rows.set_index("layer").groupby("transformation", sort=False)["fitted"]
        verdicts[model] = {kind: exact_until(fitted) for kind, fitted in by_type}
    sections = {column: (title, _grids(table, column)) for column, title in _MEASURES.items()}
    depths = {model: grid.apply(readable_until) for model, grid in sections["strength"][1].items()}
    if depths:
        facts["figure"] = as_output(depth_figure(table), "")["obj"]["image/png"]
        facts["controls"] = {n: table[f"{n}, control"].quantile(0.95) for n in ("strength", "type")}
    source = files("stlkit.audit").joinpath("page.html").read_text(encoding="utf-8")
    return Template(source, autoescape=True).render(
        verdicts=verdicts,
        summary=pd.DataFrame(depths).fillna("no test"),
        sections=sections,
        exact=EXACT,
        readable=READABLE,
        **facts,
    )


def _grids(table: pd.DataFrame, column: str) -> dict[Any, pd.DataFrame]:
    """For each model, a column's scores with a row for each layer and a column for each type."""
    if column not in table:
        return {}
    grids = {}
    for model, rows in table.groupby("model", sort=False):
        grid = rows.pivot(index="layer", columns="transformation", values=column)
        kinds = rows.loc[rows["layer"] != PIXELS, "transformation"].unique()
        grid = grid.loc[rows["layer"].unique(), kinds]
        if grid.notna().any(axis=None):
            grids[model] = grid.dropna(how="all").dropna(how="all", axis="columns")
    return grids


def depth_figure(table: pd.DataFrame) -> Figure:
    """From the table of `audit.report`: a panel for each transformation, a line for each model."""
    table = table.dropna(subset="strength")
    kinds, models = table["transformation"].unique(), table["model"].unique()
    figure = Figure((7.5, 2.1 + 0.22 * len(models)), layout="constrained")
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    styles = list(zip(sns.color_palette("colorblind", len(models)), cycle("osD^v")))
    for axes, kind in zip(panels, kinds):
        for model, (colour, marker) in zip(models, styles):
            rows = table[(table["model"] == model) & (table["transformation"] == kind)]
            depth = np.linspace(0, 1, len(rows))
            axes.plot(depth, rows["strength"], color=colour, marker=marker, markersize=3)
        axes.set(title=kind, ylim=(-0.2, 1.05), xlim=(-0.15, 1.15))
        axes.set_xticks([0, 1], ["pixels", "output"], size=8)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("strength, Spearman's ρ")
    legend = figure.legend(
        panels[0].lines, ["model"] * len(models), loc="outside lower center", frameon=False
    )
    for text, model in zip(legend.get_texts(), models):  # a name may have $ or start with _
        text.set(text=model.encode(errors="backslashreplace").decode(), parse_math=False)
    return figure
