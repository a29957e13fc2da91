"""The autoencoder study, one image at a time."""

import torch

from stlkit.data import Images
from stlkit.evaluation.invariance import NO_CHANGE
from stlkit.networks import Perceptual
from stlkit.training import Run
from stlkit.transforms import STUDIED, OneOf
from stlkit.widgets.choosing import examples, numbered, shuffled
from stlkit.widgets.panel import Control, Panel
from stlkit.widgets.pictures import Pictures


@torch.no_grad()
def autoencoder_study(
    run: Run, images: Images, distance: str = "simclr", *, seed: int = 0
) -> Panel:
    """An image, its transformed copy, both reconstructions, and both scores of invariance.

    The arguments are those of `evaluation.measure_invariance`.
    """
    x, pictures = examples(shuffled(images, 200, run.settings.size, seed, least=1)), Pictures()
    generator, perceive = torch.Generator().manual_seed(seed), Perceptual(distance)
    redrawn, cases = run.reconstruct(x), []
    for name in STUDIED:
        one = OneOf([name])
        changed = one.apply(x, one.sample(len(x), x.shape[-1], generator))
        output = run.reconstruct(changed)
        cases.append((changed, output, perceive(x, changed), perceive(redrawn, output)))

    def render(image: int, kind: int) -> dict[str, str]:
        changed, output, went_in, came_out = (each[image] for each in cases[kind])
        ratio = f"<b>{came_out / went_in:.2f}</b>" if went_in > NO_CHANGE else "undefined"
        return {
            "pair": pictures.row(
                (x[image], "x"), (changed, "t(x)"), (redrawn[image], "A(x)"), (output, "A(t(x))")
            ),
            "verdict": f"The input moves by {went_in:.2f}. The output moves by f_unnorm = "
            f"<b>{came_out:.2f}</b>, so f_norm is {ratio}.",
        }

    options = [name.replace("_", " ") for name in STUDIED]
    controls = [Control("Image", numbered(len(x))), Control("Change", options, len(options) - 1)]
    return Panel("autoencoder study", controls, render, pictures)
