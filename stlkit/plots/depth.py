"""How readable each transformation is at each depth of some models."""

from itertools import cycle

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure


def depth_figure(table: pd.DataFrame) -> Figure:
    """From the table of `audit.report`: a panel for each transformation, a line for each model."""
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
