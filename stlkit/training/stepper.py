"""One optimisation step, from indices to updated weights. It never waits for the device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config as compiler_config

from stlkit.console import warn
from stlkit.data import Images
from stlkit.data.images import UNLABELLED, Summary
from stlkit.memory import keep_freed_memory
from stlkit.methods import METHODS
from stlkit.methods.base import Batch, Draws, Method, Terms
from stlkit.methods.samplers import stream
from stlkit.settings import Settings
from stlkit.training import processes
from stlkit.training.devices import PRECISIONS, keep_resident, send
from stlkit.training.health import spread_and_rank


def build_model(settings: Settings, data: Summary, prepared: bool = True) -> Method:
    """The method at its initial weights, whose randomness is the seed's alone."""
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(stream(settings.seed, "weights").get_state())
        model = METHODS[settings.method](settings, data)
        if prepared:
            model.prepare()
        return model


class Stepper:
    def __init__(
        self,
        model: Method,
        images: Images,
        device: torch.device,
        precision: str = "fp32",
        compiled: bool = False,
    ) -> None:
        self.model, self.device, self.dtype = model, device, PRECISIONS[precision]
        if device.type == "cpu":
            keep_freed_memory()
        processes.synchronise_batch_norm(model, device)
        model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.pixels = keep_resident(images.pixels, device)
        unlabelled = torch.full((len(images),), UNLABELLED)
        self.labels = (unlabelled if images.labels is None else images.labels).to(device)
        self.sampler = model.sampler(images)

        self.optimizers = model.optimizers()
        self.rates = [group["lr"] for group in self._groups()]
        self.kind = "cpu" if device.type == "meta" else device.type
        self.scaler = torch.amp.GradScaler(self.kind, enabled=precision == "fp16")

        self.eager = (model.views, processes.parallel(model, model.stages > 1))
        self.stages: tuple[Callable[..., list[Tensor]], Callable[..., Any]] = self.eager
        if compiled:
            # CUDA graphs take the launches off the host, but cannot hold the collectives.
            graphs = device.type == "cuda" and processes.count() == 1
            mode = "reduce-overhead" if graphs else "default"
            views, forward = (
                torch.compile(stage, mode=mode, dynamic=False) for stage in self.eager
            )
            self.stages = (views, forward)

    def __call__(self, step: int) -> Terms:
        """Take step number `step`, and return what is logged, still on the device."""
        self.model.before_step(step)
        scale = self.model.learning_rate_scale(step)
        for group, rate in zip(self._groups(), self.rates):
            group["lr"] = rate if group.get("constant") else rate * scale
        try:
            logged = self._gradients(step)
        except torch._dynamo.exc.TorchDynamoException as error:
            if processes.count() > 1:  # the others are already past this point
                raise
            warn(f"torch.compile failed, so the run goes on without it: {str(error)[:200]}")
            self.stages = self.eager
            logged = self._gradients(step)
        for optimizer in self.optimizers:
            self.scaler.step(optimizer)
        self.scaler.update()
        self.model.after_step(step)
        return logged

    def _groups(self) -> list[dict[str, Any]]:
        # Looked up each time, because loading an optimiser's state replaces its groups.
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    def _gradients(self, step: int) -> Terms:
        make_views, forward = self.stages
        if self.stages is not self.eager:
            torch.compiler.cudagraph_mark_step_begin()
        self.model.zero_grad(set_to_none=True)
        indices, pixels, draws = self._inputs(step)
        batch = Batch(make_views(pixels, draws), draws, indices, self.labels[indices])
        # Compiled code would assume autocast in the backward pass too, also for the losses.
        with (
            compiler_config.patch(backward_pass_autocast="off"),
            torch.autocast(self.kind, self.dtype, enabled=self.dtype != torch.float32),
        ):
            terms, features = forward(batch)
        logged = {name: term.detach().clone() for name, term in terms.items()}
        logged |= spread_and_rank(features.detach())
        self.scaler.scale(terms["loss"]).backward()
        return logged

    def _inputs(self, step: int) -> tuple[Tensor, Tensor, Draws]:
        """Every process draws the whole batch and keeps its share, so their number is moot."""

        def share(rows: Tensor) -> Tensor:
            return rows.chunk(processes.count())[processes.rank()]

        indices = self.sampler(step)
        draws = self.model.draw(len(indices), stream(self.model.settings.seed, "views", step))
        draws = [{name: send(share(rows), self.device) for name, rows in d.items()} for d in draws]
        indices = share(indices)
        sent = send(indices, self.device)
        pixels = self.pixels.index_select(0, indices if self.pixels.is_cpu else sent)
        return sent, send(pixels, self.device), draws

    def state(self) -> dict[str, Tensor]:
        """What resuming needs besides the weights."""
        state = {}
        for number, optimizer in enumerate(self.optimizers):
            for index, slots in optimizer.state_dict()["state"].items():
                for slot, value in slots.items():
                    if value is not None:
                        state[f"optimizer.{number}.{index}.{slot}"] = value
        if self.scaler.is_enabled():
            scaler = self.scaler.state_dict()
            state["scaler"] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]]).double()
        return state

    def restore(self, weights: dict[str, Tensor], state: dict[str, Tensor]) -> None:
        self.model.load_state_dict(weights)
        for number, optimizer in enumerate(self.optimizers):
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            slots: dict[int, dict[str, Tensor]] = {}
            for key, value in state.items():
                if key.startswith(f"optimizer.{number}."):
                    _, _, index, slot = key.split(".")
                    parameter = parameters[int(index)]
                    # Fused optimisers walk raw memory, so state must be laid out as its weight.
                    like = parameter if value.shape == parameter.shape else value
                    slots.setdefault(int(index), {})[slot] = torch.empty_like(like).copy_(value)
            optimizer.load_state_dict(optimizer.state_dict() | {"state": slots})
        if self.scaler.is_enabled() and "scaler" in state:
            scale, tracker = state["scaler"].tolist()
            restored = {"scale": scale, "_growth_tracker": int(tracker)}
            self.scaler.load_state_dict(self.scaler.state_dict() | restored)
