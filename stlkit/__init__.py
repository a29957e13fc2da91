"""Self-supervised transformation learning, as an executable book."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stlkit import losses, transforms
    from stlkit.audit.comparing import compare
    from stlkit.audit.reporting import equivariance_error
    from stlkit.data import Images, domain_batches, load_images
    from stlkit.evaluation import knn_probe, linear_probe
    from stlkit.losses.stl import STLLoss
    from stlkit.methods import Method
    from stlkit.methods.method import Batch
    from stlkit.report import equivariance_report
    from stlkit.training import Run, load_run, train
    from stlkit.transforms.augmentation import aligned_views

__version__ = "0.1.0"

# Names resolve on first use, so that `stlkit book` and `--help` do not wait for torch.
_HOMES = {
    "Images": "data",
    "load_images": "data",
    "domain_batches": "data",
    "aligned_views": "transforms.augmentation",
    "Method": "methods",
    "Batch": "methods.method",
    "STLLoss": "losses.stl",
    "Run": "training",
    "load_run": "training",
    "train": "training",
    "compare": "audit.comparing",
    "equivariance_error": "audit.reporting",
    "equivariance_report": "report",
    "knn_probe": "evaluation",
    "linear_probe": "evaluation",
}
__all__ = [*_HOMES, "losses", "transforms"]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"stlkit.{_HOMES[name]}"), name)
    if not name.startswith("_") and find_spec(f"stlkit.{name}"):
        return import_module(f"stlkit.{name}")
    raise AttributeError(f"module 'stlkit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
