"""One look for all figures, in Okabe and Ito's colour-blind-safe palette."""

from itertools import cycle

_ORANGE, _SKY, _GREEN, _BLUE = "#E69F00", "#56B4E9", "#009E73", "#0072B2"
_VERMILION, _PINK, _BLACK, _GREY = "#D55E00", "#CC79A7", "#222222", "#999999"

COLOURS = {
    **{"crop": _BLACK, "brightness": _ORANGE, "contrast": _SKY, "saturation": _GREEN, "hue": _PINK},
    **{
        "untrained": _GREY,
        "simclr": _VERMILION,
        "stl": _BLUE,
        "stl, sharp": _SKY,
        "augself": _GREEN,
        "equimod": _ORANGE,
    },
    **{"abcd": _GREEN, "lord": _ORANGE, "drnet": _PINK, "mlvae": _SKY},
    **{"loss": _BLACK, "inv": _VERMILION, "equi": _BLUE, "trans": _GREEN},
}


def type_colours(names: list[str]) -> dict[str, str]:
    """Each transformation's colour. A reader's own take the ones that are left."""
    spare = cycle([_BLUE, _GREY, _VERMILION])
    return {name: COLOURS.get(name) or next(spare) for name in names}


def use_style() -> None:
    import seaborn as sns

    sns.set_theme(
        context="paper",
        style="ticks",
        font="DejaVu Sans",
        font_scale=1.1,
        palette=[_BLUE, _VERMILION, _GREEN, _ORANGE, _SKY, _PINK, _BLACK],
        rc={
            "figure.constrained_layout.use": True,
            "figure.figsize": (7.5, 3),
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
        },
    )
