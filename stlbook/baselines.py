"""The same training as it is usually written."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision.transforms import v2

from stlkit.losses.stl import Hypernetwork
from stlkit.methods.method import Batch, Method
from stlkit.methods.stl import STL
from stlkit.networks.encoders import MEAN, STD, FeatureEncoder
from stlkit.transforms import sampling
from stlkit.transforms.operations import default_kernel_size


class PairViews(Dataset):
    """Two views of a pair of images. torchvision draws once for a stack, which aligns the pair."""

    def __init__(self, pixels: Tensor, blurred: bool = True) -> None:
        self.pixels, size = pixels, pixels.shape[-1]
        self.shared = v2.Compose(
            [
                v2.RandomResizedCrop(size, sampling.CROP_AREA),
                v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
                v2.RandomGrayscale(0.2),
            ]
        )
        blur = v2.GaussianBlur(default_kernel_size(size), sampling.blur_range(size))
        self.own = v2.RandomHorizontalFlip()
        if blurred:
            self.own = v2.Compose([self.own, v2.RandomApply([blur], 0.5)])

    def __len__(self) -> int:
        return len(self.pixels) // 2

    def __getitem__(self, index: int) -> list[Tensor]:
        pair = self.pixels[2 * index : 2 * index + 2] / 255
        return [torch.stack([self.own(image) for image in self.shared(pair)]) for _ in range(2)]


class _LightlyViews(Dataset):
    def __init__(self, pixels: Tensor, blurred: bool) -> None:
        from lightly.transforms import SimCLRTransform

        self.pixels, size = pixels, pixels.shape[-1]
        self.transform = SimCLRTransform(
            size,
            cj_strength=0.5,
            min_scale=sampling.CROP_AREA[0],
            gaussian_blur=0.5 if blurred else 0,
            sigmas=sampling.blur_range(size),
            normalize={"mean": list(MEAN), "std": list(STD)},
        )

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, index: int) -> list[Any]:
        return self.transform(v2.functional.to_pil_image(self.pixels[index]))


class _MatrixPerImage(nn.Module):
    def __init__(self, phi: Hypernetwork) -> None:
        super().__init__()
        self.weight = phi.weight

    def forward(self, code: Tensor, features: Tensor) -> Tensor:
        matrices = nn.functional.linear(code, self.weight.flatten(0, 1))
        return torch.bmm(matrices.view(-1, *self.weight.shape[:2]), features[:, :, None])[:, :, 0]


def make_plain(model: Method) -> Method:
    """The model with PyTorch's own layout, and a d×d matrix per image for φ."""
    plain: Any = model
    encoder: FeatureEncoder = model.encoder
    plain.encoder = nn.Sequential(v2.Normalize(MEAN, STD), encoder.backbone)
    if isinstance(model, STL):
        plain.phi = _MatrixPerImage(plain.phi)
    return model


def plain_steps(
    model: Method, pixels: Tensor, device: torch.device, workers: int
) -> Iterator[float]:
    model = make_plain(model).to(device)

    def loss(views: list[Tensor]) -> Tensor:
        nothing = torch.empty(0)
        return model(Batch([view.flatten(0, 1) for view in views], [], nothing, nothing))[0]["loss"]

    pairs = PairViews(pixels, "blur" in model.settings.transformations)
    return _steps(model, loss, pairs, model.settings.batch_size // 2, device, workers)


def lightly_steps(
    model: Method, pixels: Tensor, device: torch.device, workers: int
) -> Iterator[float]:
    from lightly.loss import NTXentLoss

    network = nn.Sequential(model.encoder.backbone, model.get_submodule("g_inv")).to(device)
    criterion = NTXentLoss(model.settings.temperature)

    def loss(views: list[Tensor]) -> Tensor:
        return criterion(*map(network, views))

    images = _LightlyViews(pixels, "blur" in model.settings.transformations)
    return _steps(model, loss, images, model.settings.batch_size, device, workers)


def _steps(
    model: Method,
    loss_of: Callable[[list[Tensor]], Tensor],
    views: Any,
    batch_size: int,
    device: torch.device,
    workers: int,
) -> Iterator[float]:
    settings = model.settings
    options: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": settings.weight_decay}
    optimizer = (
        torch.optim.SGD(model.parameters(), momentum=0.9, **options)
        if settings.optimizer == "sgd"
        else torch.optim.AdamW(model.parameters(), **options)
    )
    # One endless epoch, so that the baseline never waits for its workers to restart.
    sampler = RandomSampler(views, num_samples=10**9)
    loader = DataLoader(
        views, batch_size, sampler=sampler, num_workers=workers, pin_memory=device.type == "cuda"
    )
    for batch in loader:
        optimizer.zero_grad()
        loss = loss_of([view.to(device, non_blocking=True) for view in batch])
        loss.backward()
        optimizer.step()
        yield loss.item()
