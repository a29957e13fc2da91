"""What a CPU can check of the GPU path."""

import pytest
import torch
from functorch.compile import make_boxed_func
from helpers import model_for, offline
from torch._dynamo.backends.common import aot_autograd
from torch.utils._python_dispatch import TorchDispatchMode

from stlkit.data.images import resized
from stlkit.errors import InputError, TrainingError
from stlkit.methods import METHODS
from stlkit.training import devices
from stlkit.training.stepper import Stepper

CPU = torch.device("cpu")


@pytest.mark.parametrize("cuda, mps, kind", [(1, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")])
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, kind):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert devices.choose_device().type == kind
    with pytest.raises(InputError, match="no cuda device|no GPU number 1"):
        devices.choose_device("cuda:1")


@pytest.mark.parametrize(
    "capability, precision",
    [((6, 0), "fp32"), ((7, 5), "fp16"), ((8, 0), "bf16"), ((9, 0), "bf16")],
)
def test_precision_follows_compute_capability(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert devices.choose_precision(torch.device("cuda")) == precision
    assert devices.choose_precision(CPU) == "fp32"


def test_a_variable_sets_the_precision_and_the_run_says_so(monkeypatch, smoke):
    monkeypatch.setenv("STLKIT_PRECISION", "bf16")
    assert smoke(steps=1).hardware.endswith(", bf16")
    assert "bf16" not in smoke(steps=1, precision="fp32").hardware


class OneDevice(TorchDispatchMode):
    """As strict as CUDA about operands on two devices, which some meta kernels let pass."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        leaves = torch.utils._pytree.tree_leaves((args, kwargs))
        kinds = {t.device.type for t in leaves if isinstance(t, torch.Tensor) and t.ndim}
        assert len(kinds) <= 1, f"{function} mixes {kinds}"
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("profile", ["smoke", "colab"])
def test_a_step_mixes_no_devices_and_reads_no_value(toys, method, profile):
    # A meta tensor has no values, so whatever would wait for a GPU raises an error here.
    model = model_for(toys, method, profile, steps=2, **offline(method))
    images = resized(toys[::4], model.settings.size)
    stepper = Stepper(model, images, torch.device("meta"))
    with OneDevice():
        logged = [stepper(step) for step in range(2)]
    assert all(value.is_meta for value in logged[-1].values())


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_networks_run_in_low_precision_and_views_and_losses_do_not(photos, precision):
    model, seen = model_for(photos, batch_size=8), []
    model.encoder.register_forward_hook(lambda _, x, y: seen.append((x[0].dtype, y.dtype)))
    logged = Stepper(model, photos, CPU, precision)(0)
    assert set(seen) == {(torch.float32, devices.PRECISIONS[precision])}
    assert {value.dtype for value in logged.values()} == {torch.float32}
    exact = Stepper(model_for(photos, batch_size=8), photos, CPU)(0)
    assert logged["loss"].item() == pytest.approx(exact["loss"].item(), rel=0.02)


@pytest.mark.parametrize("method", ["abcd", "autoencoder", "generator", "lord", "drnet", "mlvae"])
def test_the_second_papers_losses_stay_in_fp32(toys, method):
    def logged(precision):
        stepper = Stepper(model_for(toys, method, steps=2), toys, CPU, precision)
        return [stepper(step) for step in range(2)]

    for low, exact in zip(logged("bf16"), logged("fp32")):
        assert {value.dtype for value in low.values()} == {torch.float32}
        assert low["loss"].item() == pytest.approx(exact["loss"].item(), rel=0.05)


@pytest.mark.parametrize("optimizer", ["adamw", "sgd"])
def test_the_scaler_skips_an_overflow_and_then_recovers(photos, monkeypatch, optimizer):
    monkeypatch.setattr(torch, "empty_like", lambda like, **_: torch.full_like(like, torch.nan))
    stepper = Stepper(model_for(photos, batch_size=8, optimizer=optimizer), photos, CPU, "fp16")
    stepper.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40, backoff_factor=2.0**-34)
    start = stepper.model.phi.weight.clone()
    stepper(0)
    assert torch.equal(stepper.model.phi.weight, start)
    stepper(1)
    assert stepper.scaler.get_scale() == 64
    assert stepper.model.phi.weight.isfinite().all()
    assert not torch.equal(stepper.model.phi.weight, start)


def test_views_and_model_each_compile_to_one_graph(smoke, monkeypatch):
    graphs, real = [], torch.compile

    def counting(graph, _):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda f, **_: real(f, backend=counting, fullgraph=True))
    compiled = smoke(compile=True, steps=4)
    assert len(graphs) == 2
    assert compiled.history["loss"].tolist() == pytest.approx(
        smoke(steps=4).history["loss"], rel=1e-4
    )


def test_the_compiled_backward_pass_of_the_loss_stays_in_fp32(photos, monkeypatch):
    real, products = torch.compile, []

    def inspect(graph, _):
        nodes = (node for node in graph.graph.nodes if node.target == torch.ops.aten.mm.default)
        products.extend(node.meta["val"].dtype for node in nodes)
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=lambda graph, _: make_boxed_func(graph), bw_compiler=inspect)
    monkeypatch.setattr(torch, "compile", lambda f, **_: real(f, backend=backend))
    stepper = Stepper(model_for(photos, "simclr", batch_size=8), photos, CPU, "bf16", True)
    stepper.stages = (stepper.eager[0], stepper.stages[1])
    stepper(0)
    assert products[:3] == [torch.float32, torch.float32, torch.bfloat16]  # the loss, then a head


def test_a_failing_compiler_does_not_cost_the_run(smoke, monkeypatch):
    def broken(graph, _):
        raise RuntimeError("no compiler here")

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda f, **_: real(f, backend=broken))
    with pytest.warns(UserWarning, match="goes on without it"):
        assert smoke(compile=True).history.equals(smoke().history)


def test_running_out_of_gpu_memory_names_the_remedy(smoke, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Stepper, "__call__", exhausted)
    with pytest.raises(TrainingError, match="Lower batch_size"):
        smoke()
