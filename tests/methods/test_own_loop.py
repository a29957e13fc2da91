"""Both methods in a reader's own loop: plain, under Lightning, and under DDP."""

import pytest
import torch
from helpers import model_for, torchrun
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import stlkit
from stlkit import evaluation
from stlkit.errors import InputError
from stlkit.losses import domain_info_nce
from stlkit.methods.method import Batch

SMALL = {"projector": (32, 16), "code_layers": (32, 8), "code_projector": (16, 8)}


def network(width=16):
    layers = nn.Conv2d(3, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, width))


@pytest.fixture(scope="module")
def trained(photos):
    torch.manual_seed(0)
    encoder, criterion, history = network(), stlkit.STLLoss(16, **SMALL), []
    optimizer = torch.optim.Adam([*encoder.parameters(), *criterion.parameters()], 1e-2)
    for _ in range(10):
        for pixels in DataLoader(photos.pixels, 32, shuffle=True, drop_last=True):
            x1, x2 = stlkit.aligned_views(pixels)
            terms = criterion(encoder(x1), encoder(x2))
            optimizer.zero_grad()
            terms["loss"].backward()
            optimizer.step()
            history.append(torch.stack(list(terms.values())).detach())
    return encoder, criterion, torch.stack(history)


def test_every_term_of_stl_falls(trained):
    history = trained[2]
    assert history.shape[1] == 4 and (history[-20:].mean(0) < history[:5].mean(0) - 0.2).all()


def test_the_scores_take_that_model_and_leave_it_as_it_was(trained, photos):
    encoder, criterion, _ = trained
    both = nn.ModuleList([encoder, criterion])
    before = {name: tensor.clone() for name, tensor in both.state_dict().items()}
    parts = {"code": criterion.code, "move": criterion.move, "project": criterion.g_equi}
    space = evaluation.EquivariantSpace(lambda x: encoder(x), photos, **parts)
    ranks = evaluation.score_equivariance(space, photos[:8], transformations=20)["mrr"]["all"]
    assert ranks["φ"] > 1.3 * ranks["identity"]
    codes = evaluation.transformation_codes(encoder, photos, code=criterion.code)
    assert evaluation.score_codes(codes)["type"] > 0.3
    torch.testing.assert_close(both.state_dict(), before, rtol=0, atol=0)
    assert all(module.training for module in both.modules())
    with pytest.raises(InputError, match="code=criterion.code"):
        evaluation.transformation_codes(encoder, photos)


def test_a_run_and_its_parts_as_callables_score_the_same(photos):
    run = stlkit.load_run("stl", device="cpu")
    own = evaluation.image_dependence(run.model.encoder, photos, code=run.model.code)
    assert own == evaluation.image_dependence(run, photos)


def test_any_function_is_studied_as_an_autoencoder(photos):
    table = evaluation.measure_invariance(stlkit.transforms.grey, photos[:4])
    assert table.loc["grey", "f_norm"] < 0.01 < 0.5 < table.loc["vertical_flip", "f_norm"]


def test_the_trainer_computes_what_this_module_does(photos):
    model, criterion = model_for(photos), stlkit.STLLoss(32, **SMALL)
    criterion.load_state_dict({key: model.state_dict()[key] for key in criterion.state_dict()})
    views = list(stlkit.aligned_views(photos.pixels[:8]))
    theirs, _ = model(Batch(views, [], None, None))
    torch.testing.assert_close(criterion(*map(model.encoder, views)), theirs)


def test_neighbours_share_their_views_and_other_rows_do_not(photos):
    pixels = photos.pixels[[5] * 8, :, :, :24] / 255
    x1, x2 = stlkit.aligned_views(pixels, ["crop", "jitter"])
    torch.testing.assert_close(x1[0::2], x1[1::2])
    assert x1.shape == pixels.shape and not x1[0].allclose(x1[2]) and not x1.allclose(x2)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: stlkit.aligned_views(torch.rand(3, 3, 8, 8)), "drop_last=True"),
        (lambda: stlkit.aligned_views(torch.randn(4, 3, 8, 8)), "do not standardise"),
        (lambda: stlkit.aligned_views([torch.rand(4, 3, 8, 8)]), "takes a tensor"),
        (lambda: stlkit.STLLoss(4, **SMALL)(*torch.rand(2, 5, 4)), "N even"),
        (lambda: stlkit.STLLoss(4, **SMALL)(*torch.rand(2, 6, 8)), r"\(N, 4\)"),
        (lambda: stlkit.domain_batches([0, 0, 1, 1]), "name 2 domains"),
        (lambda: stlkit.domain_batches([0, 0, 1, 1], 2, 1), "at least 2"),
        (lambda: stlkit.transforms.Augmentation(shared=["crpo"]), "Did you mean 'crop'"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_domain_batches_hold_whole_domains_and_change_with_the_epoch():
    labels = ["b"] * 8 + ["a"] * 8 + ["small"] * 3 + ["c"] * 8
    sampler = stlkit.domain_batches(labels, domains=2, per_domain=4)
    epochs = [list(sampler) for _ in range(8)]
    assert {len(epoch) for epoch in epochs} == {len(sampler)} and epochs[0] != epochs[1]
    batches = [batch for epoch in epochs for batch in epoch]
    assert all(len({labels[i] for i in b}) == 2 and len(set(b)) == len(b) for b in batches)
    assert {index for batch in batches for index in batch} == set(range(27))
    sampler.set_epoch(3)
    assert list(sampler) == epochs[3]
    assert set(next(iter(stlkit.domain_batches([-1, 0, 0, -1], 1, 4)))) == {1, 2}


def test_abcds_loss_falls(toys):
    encoder, positives, losses = network(), stlkit.transforms.OneOf(["blur"]), []
    optimizer = torch.optim.Adam(encoder.parameters(), 1e-2)
    sampler = stlkit.domain_batches(toys.labels, domains=2, per_domain=16)
    for pixels, domains in DataLoader(
        TensorDataset(toys.pixels, toys.labels), batch_sampler=sampler
    ):
        changed = positives.apply(pixels, positives.sample(len(pixels), 32))
        loss = domain_info_nce(encoder(pixels / 255), encoder(changed), domains)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert sum(losses[-10:]) / 10 < losses[0] - 0.5


UNDER_LIGHTNING = """
import sys, lightning, torch, stlkit
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

toys = stlkit.load_images("toys", size=16)
toys = toys[toys.labels.argsort(stable=True)[::18]]  # six of each, so all batches have one size
data, seen = TensorDataset(toys.pixels, toys.labels, torch.arange(len(toys))), []

class Both(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(768, 8), nn.BatchNorm1d(8))
        self.criterion = stlkit.STLLoss(8, projector=(8, 8), code_layers=(4,), code_projector=(4,))

    def training_step(self, batch):
        pixels, domains, rows = batch
        y1, y2 = map(self.encoder, stlkit.aligned_views(pixels))
        loss = self.criterion(y1, y2)["loss"] + stlkit.losses.domain_info_nce(y1, y2, domains)
        seen.append((rows.tolist(), loss.item()))
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-2)

model = Both()
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy="ddp", max_epochs=4, use_distributed_sampler=False,
    barebones=True,
)
trainer.fit(model, DataLoader(data, batch_sampler=stlkit.domain_batches(toys.labels, 2, 4)))
torch.save((seen, dict(model.named_parameters())), f"{sys.argv[1]}/{trainer.global_rank}.pt")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_both_losses_train_under_lightning_with_two_processes(tmp_path):
    (tmp_path / "script.py").write_text(UNDER_LIGHTNING)
    result = torchrun(tmp_path / "script.py", tmp_path)
    assert result.returncode == 0, result.stderr
    (seen, weights), (other, same_weights) = (torch.load(tmp_path / f"{n}.pt") for n in (0, 1))
    torch.testing.assert_close(weights, same_weights)
    assert all(mine[0] != theirs[0] for mine, theirs in zip(seen, other, strict=True))
    losses = torch.tensor([loss for _, loss in seen])
    assert losses[-10:].mean() < losses[:10].mean() - 0.3


UNDER_DDP = """
import torch, stlkit
from torch import distributed, nn

torch.manual_seed(0)
encoder = nn.Linear(12, 8)
# Single layers have no batch norm, whose statistics would be each process's own.
criterion = stlkit.STLLoss(8, projector=(8,), code_layers=(4,), code_projector=(4,))
views = torch.randn(2, 16, 12)
weights = [*encoder.parameters(), *criterion.parameters()]
alone = criterion(*map(encoder, views))["loss"]
expected = torch.autograd.grad(alone, weights)

distributed.init_process_group("gloo")
encoder, criterion = map(nn.parallel.DistributedDataParallel, (encoder, criterion))
shared = criterion(*map(encoder, views.chunk(2, dim=1)[distributed.get_rank()]))["loss"]
shared.backward()
torch.testing.assert_close(shared, alone)
torch.testing.assert_close([weight.grad for weight in weights], list(expected))
print("the same")
distributed.destroy_process_group()
"""


def test_two_processes_of_ddp_have_the_loss_and_the_gradients_of_one(tmp_path):
    (tmp_path / "script.py").write_text(UNDER_DDP)
    result = torchrun(tmp_path / "script.py")
    assert result.stdout.count("the same") == 2, result.stderr
