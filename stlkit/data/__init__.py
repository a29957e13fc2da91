"""Images from folders, archives, public sets and the two embedded sets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stlkit.data.boxes import Scene, Scenes, load_scenes
    from stlkit.data.images import Images, content_factors
    from stlkit.data.load import Task, load_images, load_task, load_train_and_test
    from stlkit.data.samplers import domain_batches

# Names resolve on first use, so that `catalogue` can be imported without torch.
_HOMES = {
    "Images": "images",
    "Scene": "boxes",
    "Scenes": "boxes",
    "Task": "load",
    "content_factors": "images",
    "domain_batches": "samplers",
    "load_images": "load",
    "load_scenes": "boxes",
    "load_task": "load",
    "load_train_and_test": "load",
}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'stlkit.data' has no attribute {name!r}")
    return getattr(import_module(f"stlkit.data.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
