"""What a CPU can check of the GPU path."""

import pytest
import torch
from functorch.compile import make_boxed_func
from helpers import model_for
from released import darken
from torch._dynamo.backends.common import aot_autograd

from stlkit.errors import InputError, TrainingError
from stlkit.support import devices
from stlkit.training.stepper import Stepper

CPU = torch.device("cpu")


@pytest.mark.parametrize("cuda, mps, kind", [(1, 1, "cuda"), (0, 1, "mps"), (0, 0, "cpu")])
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, kind):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["gfx90a"])
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert devices.choose_device().type == kind
    with pytest.raises(InputError, match="no cuda device|no GPU number 1"):
        devices.choose_device("cuda:1")


@pytest.mark.parametrize(
    "capability, built_for, is_usable",
    [
        ((6, 1), "sm_75 sm_80 sm_120 compute_120", False),
        ((7, 0), "sm_75 sm_80 sm_120 compute_120", False),
        ((7, 5), "sm_75 sm_80 sm_120 compute_120", True),
        ((8, 9), "sm_75 sm_80 sm_120 compute_120", True),
        ((13, 0), "sm_75 sm_80 sm_120 compute_120", True),
        ((12, 0), "sm_60 sm_90a", False),
    ],
)
def test_a_card_that_pytorch_has_no_code_for_is_passed_over(
    monkeypatch, capability, built_for, is_usable
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built_for.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: f"Card {capability}")
    if is_usable:
        assert devices.choose_device() == torch.device("cuda:0")
        return
    with pytest.warns(UserWarning, match="no code for the Card") as warned:
        assert devices.choose_device() == devices.choose_device() == CPU
    assert len(warned) == 1
    with pytest.raises(InputError, match="no code for the Card"):
        devices.choose_device("cuda")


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


def test_mps_gets_no_channels_last(monkeypatch, toys):
    assert devices.memory_format(torch.device("mps")) == torch.contiguous_format
    monkeypatch.setattr(devices, "memory_format", lambda _: torch.contiguous_format)
    for method in ("stl", "abcd", "lord", "drnet"):
        stepper, layouts = Stepper(model_for(toys, method, steps=2), toys, CPU), []
        for layer in stepper.model.modules():
            if isinstance(layer, torch.nn.Conv2d | torch.nn.BatchNorm2d):
                layer.register_forward_hook(
                    lambda _, x, y, to=layouts: to.append(y.is_contiguous())
                )
        stepper(0)
        assert layouts and all(layouts), method


@pytest.mark.parametrize("method", ["stl", "barlow", "abcd", "mlvae"])
def test_fp16_skips_none_of_the_first_steps(toys, method):
    def losses(precision):
        stepper = Stepper(model_for(toys, method, steps=3), toys, CPU, precision)
        return [stepper(step)["loss"].item() for step in range(3)]

    assert losses("fp16") == pytest.approx(losses("fp32"), rel=0.01)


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


@pytest.mark.parametrize("method", ["stl", "equimod"])
def test_views_and_model_each_compile_to_one_graph(smoke, monkeypatch, method):
    chain = ["crop", "jitter", "grey", "flip", "rot90", "vertical_flip", "shift", "erase", darken]
    graphs, real = [], torch.compile

    def counting(graph, _):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda f, **_: real(f, backend=counting, fullgraph=True))
    compiled = smoke(method, transformations=chain, compile=True, steps=4)
    assert len(graphs) == 2
    assert compiled.history["loss"].tolist() == pytest.approx(
        smoke(method, transformations=chain, steps=4).history["loss"], rel=1e-4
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
    stepper.compiled = (stepper.model.views, stepper.compiled[1])
    stepper(0)
    assert products[:3] == [torch.float32, torch.float32, torch.bfloat16]  # the loss, then a head


def test_the_tenth_model_of_a_table_is_still_compiled(photos, monkeypatch):
    real, ran = torch.compile, set()

    def backend(graph, _):
        return lambda *inputs: ran.add(width) or graph.forward(*inputs)

    monkeypatch.setattr(torch, "compile", lambda f, **_: real(f, backend=backend))
    for width in range(1, 11):
        model = model_for(photos, "simclr", projector=[width], transformations=[], batch_size=4)
        stepper = Stepper(model, photos, CPU, compiled=True)
        stepper.compiled = (model.views, stepper.compiled[1])
        stepper(0)
    assert ran == set(range(1, 11))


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
