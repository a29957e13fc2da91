"""Showing a widget: with ipywidgets under a kernel, and as plain HTML in the published book."""

import base64
import hashlib
import io
import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from itertools import product
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor


class Pictures:
    def __init__(self) -> None:
        self._rules: dict[str, str] = {}

    def picture(self, pixels: Tensor, alt: str, largest: int = 96) -> str:
        """The HTML of one image (3, H, W), of uint8 or of floats in [0, 1]."""
        if pixels.is_floating_point():
            pixels = (255 * pixels.clamp(0, 1)).round().byte()
        array = pixels.permute(1, 2, 0).cpu().numpy()
        name = "stl-" + hashlib.sha256(array.tobytes() + bytes([largest])).hexdigest()[:10]
        if name not in self._rules:
            image, content = Image.fromarray(array), io.BytesIO()
            image.thumbnail((largest, largest))
            image.save(content, "JPEG", quality=88, subsampling=0, optimize=True)
            address = "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()
            self._rules[name] = f".{name}{{background-image:url({address})}}"
        return f'<span class="stl-picture {name}" role="img" aria-label="{escape(alt)}"></span>'

    def row(self, *tiles: tuple[Tensor, str], columns: int = 0) -> str:
        """Images side by side, each above its caption, with blanks to fill up `columns`."""
        inner = [f"{self.picture(pixels, text)}{escape(text)}" for pixels, text in tiles]
        inner += [""] * (columns - len(tiles))
        cells = "".join(f'<div class="stl-tile">{each}</div>' for each in inner)
        return f'<div class="stl-row">{cells}</div>'

    def style(self) -> str:
        return "".join(self._rules.values())


_RUN_AGAIN = "This widget lasts as long as its kernel. If it is missing, run the cell again."


class Widget(ABC):
    def __init__(self, name: str) -> None:
        self._name = name

    @abstractmethod
    def _live(self) -> Any: ...

    @abstractmethod
    def _static(self) -> str: ...

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return self._both_forms("")

    def _ipython_display_(self) -> None:
        # A saved notebook keeps only a widget's id, and after a restart Jupyter shows "model not
        # found" in its place. So a second output says what to do, and a working widget hides it.
        from IPython.display import display

        mark = f"stl-stopped-{secrets.token_hex(4)}"
        display(self._both_forms(f"<style>.{mark}{{display:none}}</style>"), raw=True)
        display({"text/html": f'<div class="{mark}">{_RUN_AGAIN}</div>'}, raw=True)

    def _both_forms(self, style: str) -> dict[str, Any]:
        import ipywidgets  # a machine that only trains need not have it

        live = ipywidgets.VBox([ipywidgets.HTML(style, layout={"display": "none"}), self._live()])
        view = {"version_major": 2, "version_minor": 0, "model_id": live.model_id}
        return {
            "application/vnd.jupyter.widget-view+json": view,
            "text/html": style + self._static(),
            "text/plain": f"The {self._name} widget. Open this in a browser to use it.",
        }


_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Control:
    label: str
    options: Sequence[str]
    start: int = 0
    slider: bool = False


class Panel(Widget):
    """What the functions of `stlkit.widgets` return. End a cell with it, or `display` it.

    Everything that its controls can reach is computed when it is made. So a drag only swaps
    pieces of HTML, and the page needs neither a kernel nor a network.
    """

    def __init__(
        self,
        name: str,
        controls: Sequence[Control],
        render: Callable[..., dict[str, str]],
        pictures: Pictures,
    ) -> None:
        # `render` takes the place of each control's option, and returns the HTML of each slot.
        super().__init__(name)
        self._controls = controls
        states = product(*(range(len(control.options)) for control in controls))
        self._frames = {state: render(*state) for state in states}
        self._start = self._frames[tuple(control.start for control in controls)]
        self._style = f"<style>{(_HERE / 'panel.css').read_text()}{pictures.style()}</style>"

    def _live(self) -> Any:
        import ipywidgets  # a machine that only trains need not have it

        inputs = []
        for control in self._controls:
            kind = ipywidgets.SelectionSlider if control.slider else ipywidgets.Dropdown
            options = [(text, place) for place, text in enumerate(control.options)]
            inputs.append(kind(options=options, value=control.start, description=control.label))
        slots = {name: ipywidgets.HTML(content) for name, content in self._start.items()}

        def update(_: Any) -> None:
            for name, content in self._frames[tuple(each.value for each in inputs)].items():
                slots[name].value = content

        for each in inputs:
            each.observe(update, "value")
        children = [slot.add_class(f"stl-{name}") for name, slot in slots.items()]
        parts = [
            ipywidgets.HTML(self._style),
            ipywidgets.Box(inputs, layout={"flex_flow": "row wrap"}),
            ipywidgets.Box(children, layout={"display": "grid"}).add_class("stl-view"),
        ]
        return ipywidgets.VBox(parts).add_class("stl-panel")

    def _static(self) -> str:
        pieces: dict[str, int] = {}
        frames = {
            ",".join(map(str, state)): [pieces.setdefault(x, len(pieces)) for x in frame.values()]
            for state, frame in self._frames.items()
        }
        options = [list(control.options) for control in self._controls]
        data = {"pieces": [*pieces], "frames": frames, "options": options}
        text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
        slots = ""
        for name, content in self._start.items():
            announced = " aria-live=polite" if name == "verdict" else ""
            slots += f'<div class="stl-{name}"{announced}>{content}</div>'
        return (
            f'<div class="stl-panel tex2jax_ignore mathjax_ignore" role="group" '
            f'aria-label="{escape(self._name)}">{self._style}'
            f'<div class="stl-controls">{"".join(map(_input, self._controls))}</div>'
            f'<div class="stl-view">{slots}</div>'
            f'<script type="application/json">{text}</script>'
            f"<script>{(_HERE / 'panel.js').read_text()}</script></div>"
        )


def _input(control: Control) -> str:
    options, start = [escape(option) for option in control.options], control.start
    if control.slider:
        field = f'<input type="range" max="{len(options) - 1}" value="{start}"'
        field += f' aria-valuetext="{options[start]}">'
        field += f'<small aria-hidden="true">{options[start]}</small>'
    else:
        listed = (
            f'<option value="{place}"{" selected" if place == start else ""}>{option}</option>'
            for place, option in enumerate(options)
        )
        field = f"<select>{' '.join(listed)}</select>"
    return f"<label><span>{escape(control.label)}</span>{field}</label>"
