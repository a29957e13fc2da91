"""STL (Yu et al., 2024): learn transformations from pairs of views, without their labels."""

from torch import Tensor, nn

from stlkit.errors import InputError
from stlkit.losses.stl import Embeddings, Hypernetwork, STLHeads, Terms, with_total
from stlkit.methods import recipes
from stlkit.methods.method import TARGETS, Batch, Method, labelled
from stlkit.networks.mlp import mlp
from stlkit.support.settings import Settings, number, widths
from stlkit.transforms import Augmentation


class STL(Method, STLHeads):
    """The paper's method. `STLHeads` supplies `codes` and `pairs`."""

    options = {
        "targets": TARGETS,
        "inv_weight": number(1.0),
        "equi_weight": number(1.0),
        "trans_weight": number(0.2),
        "code_layers": widths(512, 512, 128),
        "code_projector": widths(512, 512, 128),
    }
    recipe = recipes.STL
    presets = recipes.STL_PRESETS
    on_a_base = True
    aligned = True

    def forward(self, batch: Batch) -> tuple[Terms, Tensor]:
        # Rows 0 and 1, 2 and 3, ... are partners: two images that had the same transformations.
        x1, x2 = batch.views
        y1, y2 = self.encoder(x1), self.encoder(x2)
        # Eq. 5: f_T reads the transformation between the two views, in both directions.
        codes = self.codes(y1, y2)
        # Eq. 6: φ moves each view by its partner's code. Eqs. 11 to 13 say what should agree.
        pairs = self.pairs(y1, y2, codes)
        # Eq. 10 turns each pair into a loss, and Eq. 14 adds those up.
        terms = self.score(batch, pairs)
        return with_total(terms, self.weights), y1

    def score(self, batch: Batch, pairs: Embeddings) -> Terms:
        """A loss for each pair. The base decides which: InfoNCE, unless `base=` names another."""
        return self.base.losses(self, batch, pairs)

    def teachers_pairs(self, batch: Batch, y1: Tensor, y2: Tensor) -> Embeddings:
        """Only BYOL asks for this."""
        return self.pairs(y1, y2, self.codes(y1, y2))

    def build(self) -> None:
        settings = self.settings
        self.g_inv = mlp(self.encoder.width, settings.projector)
        self.g_equi = mlp(self.encoder.width, settings.projector)
        self.g_trans = mlp(settings.code_layers[-1], settings.code_projector)
        self.f_T = self.build_f_T()
        self.phi = self.build_phi()
        self.weights = {
            "inv": settings.inv_weight,
            "equi": settings.equi_weight,
            "trans": settings.trans_weight,
        }

    def build_f_T(self) -> nn.Module:
        """From the features of two views side by side, (N, 2d), to codes (N, k)."""
        return mlp(2 * self.encoder.width, self.settings.code_layers)

    def build_phi(self) -> nn.Module:
        """From codes (N, k) and features (N, d) to features (N, d)."""
        return Hypernetwork(self.settings.code_layers[-1], self.encoder.width)

    def build_augmentation(self) -> Augmentation:
        """A pair shares the targets, and always AugMix."""
        targets = {*self.settings.targets, "augmix"}
        if "jitter" in targets:  # the authors' training shares grey with it
            targets.add("grey")
        shared = [name for name in self.settings.transformations if name in targets]
        return Augmentation(self.settings.as_given("transformations"), shared=shared)

    @classmethod
    def check(cls, settings: Settings) -> None:
        shares_something = labelled(settings) or "augmix" in settings.transformations
        if not shares_something and not settings.pairs and settings.targets != TARGETS.default:
            raise InputError(
                f"The images of a pair would share nothing: none of the targets {settings.targets} "
                f"is among the transformations {settings.transformations}. Add one."
            )
