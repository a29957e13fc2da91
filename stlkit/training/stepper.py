"""One optimisation step, from indices to updated weights. It never waits for the device."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from stlkit.data import Images
from stlkit.data.images import Summary, numbered_labels
from stlkit.data.samplers import PLACE, PairBatches
from stlkit.errors import InputError
from stlkit.losses.stl import Terms
from stlkit.methods import METHODS, method_of
from stlkit.methods.method import Batch, Draws, Method
from stlkit.methods.presets import with_preset
from stlkit.networks.backbones import is_foreign
from stlkit.networks.modes import evaluating
from stlkit.support import devices, processes
from stlkit.support.console import warn
from stlkit.support.devices import seed_for, stream
from stlkit.support.settings import Settings
from stlkit.training.checkpoints import Checkpoint
from stlkit.training.cpu import use_short_convolutions


class Stepper:
    def __init__(
        self,
        model: Method,
        images: Images,
        device: torch.device,
        precision: str = "fp32",
        compiled: bool = False,
    ) -> None:
        self.model, self.device, self.precision = model, device, precision
        processes.synchronise_batch_norm(model, device)
        model.to(device).train()
        if is_all_ours(model):  # other people's networks may rely on their layers' class or layout
            if device.type == "cpu":
                use_short_convolutions(model)
            model.to(memory_format=devices.memory_format(device))
        self.network = processes.parallel(model, model.stages > 1 or not is_all_ours(model))

        self.pixels = devices.keep_resident(images.pixels, device)
        self.labels = torch.from_numpy(numbered_labels(images)).to(device)
        self.sampler = model.sampler(images)

        self.optimizers = model.optimizers()
        self.rates = [group["lr"] for group in self._groups()]
        self.scaler = devices.loss_scaler(device, precision, model.loss_scale)

        self.compiled: tuple[Callable[..., Any], Callable[..., Any]] | None = None
        if compiled:
            # The compiler gives up on a function after eight models, as any table has.
            torch.compiler.reset()
            # CUDA graphs take the launches off the host, but cannot hold the collectives.
            graphs = device.type == "cuda" and processes.count() == 1
            mode = "reduce-overhead" if graphs else "default"
            self.compiled = (
                torch.compile(model.views, mode=mode, dynamic=False),
                torch.compile(self._forward, mode=mode, dynamic=False),
            )

    def __call__(self, step: int) -> Terms:
        """Take step number `step`, and return what is logged, still on the device."""
        # So that code which draws random numbers of its own, as dropout does, resumes exactly too.
        seed = seed_for(self.model.settings.seed, f"dropout {processes.rank()}", step)
        devices.seed_all(seed, self.device)
        self.model.before_step(step)
        scale = self.model.learning_rate_scale(step)
        for group, rate in zip(self._groups(), self.rates):
            group["lr"] = rate if group.get("constant") else rate * scale
        logged = self._compiled_gradients(step) if self.compiled else None
        if logged is None:
            logged = self._gradients(step, self.model.views, self._forward)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        self.model.after_step(step)
        return logged

    def restore(self, record: Checkpoint) -> None:
        load_weights(self.model, record.weights)
        _restore_training_state(self.optimizers, self.scaler, record.state)

    def stored_in(self, record: Checkpoint) -> Checkpoint:
        if not is_all_ours(self.model):
            record = replace(record, sample_features=sample_features(self.model, self.device))
        state = _training_state(self.optimizers, self.scaler)
        return replace(record, weights=self.model.state_dict(), state=state)

    def _gradients(
        self, step: int, make_views: Callable[..., Any], forward: Callable[..., Any]
    ) -> Terms:
        self.model.zero_grad(set_to_none=True)
        indices, pixels, draws = self._inputs(step)
        batch = Batch(make_views(pixels, draws), draws, indices, self.labels[indices])
        terms, features = _checked(forward(batch), self.model)
        logged = {name: term.detach().clone() for name, term in terms.items()}
        logged.update(spread_and_rank(features.detach()))
        self.scaler.scale(terms["loss"]).backward()
        return logged

    def _forward(self, batch: Batch) -> Any:
        # Inside what is compiled, or the losses' backward pass would be in low precision too.
        with devices.autocast(self.device, self.precision):
            return self.network(batch)

    def _compiled_gradients(self, step: int) -> Terms | None:
        assert self.compiled
        torch.compiler.cudagraph_mark_step_begin()
        try:
            return self._gradients(step, *self.compiled)
        except Exception as error:  # one that is not the compiler's comes again without it
            if processes.count() > 1:  # the others are already past this point
                raise
            warn(f"torch.compile failed, so the run goes on without it: {str(error)[:200]}")
            self.compiled = None
            return None

    def _inputs(self, step: int) -> tuple[Tensor, Tensor, Draws]:
        """Every process draws the whole batch and keeps its share, so their number is moot."""

        def share(rows: Tensor) -> Tensor:
            return rows.chunk(processes.count())[processes.rank()]

        indices = self.sampler(step)
        draws = self.model.draw(len(indices), stream(self.model.settings.seed, "views", step))
        if isinstance(self.sampler, PairBatches):
            for view, rows in zip(draws, indices.T):
                view[PLACE] = self.sampler.places[rows]
        draws = [
            {name: devices.send(share(rows), self.device) for name, rows in view.items()}
            for view in draws
        ]
        on_host = share(indices)
        on_device = devices.send(on_host, self.device)
        rows = on_host if self.pixels.is_cpu else on_device
        pixels = self.pixels.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        return on_device, devices.send(pixels, self.device), draws

    def _groups(self) -> list[dict[str, Any]]:
        # Looked up each time, because loading an optimiser's state replaces its groups.
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]


def _checked(result: Any, model: Method) -> tuple[Terms, Tensor]:
    match result:
        case ({"loss": _} as terms, Tensor(ndim=2) as features):
            if all(isinstance(term, Tensor) and term.ndim == 0 for term in terms.values()):
                return dict(terms), features
    raise InputError(
        f"{type(model).__name__}.forward must return two things: a dict of scalar tensors that "
        'has "loss", and features (N, d). For example: return {"loss": loss}, y1'
    )


Optimizers = list[torch.optim.Optimizer]


def build_model(settings: Settings, data: Summary, prepared: bool = True) -> Method:
    """The method at its initial weights, whose randomness is the seed's alone."""
    cpu = torch.device("cpu")
    with devices.private_randomness(cpu):
        devices.seed_all(seed_for(settings.seed, "weights"), cpu)
        model = with_preset(method_of(settings), settings)(settings, data)
        if prepared:
            model.prepare()
        return model


def is_all_ours(model: Method) -> bool:
    return model.settings.method in METHODS and not is_foreign(model.settings.encoder)


def sample_features(model: Method, device: torch.device) -> Tensor:
    """What the encoder makes of two fixed pictures of noise."""
    size, generator = model.settings.size, torch.Generator().manual_seed(0)
    noise = torch.rand(2, 3, size // 4, size // 4, generator=generator)
    pixels = F.interpolate(noise, size, mode="bilinear").to(device)
    # cuDNN rounds to ten bits on some GPUs and not on others.
    with torch.backends.cudnn.flags(enabled=False), evaluating(model.encoder):
        return model.encoder(pixels).float().cpu()


def load_weights(model: Method, weights: dict[str, Tensor]) -> None:
    """Weights are stored in training mode. Some layers hold further buffers for evaluation."""
    try:
        model.train().load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            "The stored weights do not fit these networks. Pass an encoder and a method that are "
            f"built like the run's, or choose another out folder. {str(error)[:400]}"
        ) from None


def _training_state(optimizers: Optimizers, scaler: torch.amp.GradScaler) -> dict[str, Tensor]:
    """What resuming needs besides the weights."""
    state = devices.scaler_state(scaler)
    for number, optimizer in enumerate(optimizers):
        for index, slots in optimizer.state_dict()["state"].items():
            for slot, value in slots.items():
                if value is not None:
                    state[f"optimizer.{number}.{index}.{slot}"] = value
    return state


def _restore_training_state(
    optimizers: Optimizers, scaler: torch.amp.GradScaler, state: dict[str, Tensor]
) -> None:
    devices.restore_scaler(scaler, state)
    for number, optimizer in enumerate(optimizers):
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        slots: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            if key.startswith(f"optimizer.{number}."):
                _, _, index, slot = key.split(".")
                parameter = parameters[int(index) % len(parameters)]
                if int(index) >= len(parameters) or value.shape not in ((), parameter.shape):
                    raise InputError(
                        "The stored optimiser was for other trainable weights. Freeze the same "
                        "parts as when the run began, or choose another out folder."
                    )
                # Fused optimisers walk raw memory, so state must be laid out as its weight.
                like = parameter if value.shape == parameter.shape else value
                slots.setdefault(int(index), {})[slot] = torch.empty_like(like).copy_(value)
        groups = optimizer.state_dict()["param_groups"]
        optimizer.load_state_dict({"state": slots, "param_groups": groups})


def spread_and_rank(features: Tensor) -> dict[str, Tensor]:
    """How much, and in how many directions, the unit-length features of a batch vary.

    The spread is their root-mean-square distance from their mean, from 0 to 1. The rank is the
    participation ratio (Σλ)² / Σλ² of their covariance. Unlike a count of singular values it
    needs no decomposition, which would make a GPU wait for the host.
    """
    unit = F.normalize(features.float(), dim=1)
    centred = unit - unit.mean(0)
    gram = centred @ centred.T / len(unit)
    variance = gram.diagonal().sum()
    return {"spread": variance.sqrt(), "rank": variance**2 / gram.square().sum().clamp(min=1e-30)}
