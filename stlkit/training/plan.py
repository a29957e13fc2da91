"""What a call of `train` will learn from: its settings, fitted to its images.

Every adjustment is stated in a warning.
"""

import os
from dataclasses import dataclass
from typing import Any

from stlkit.data import Images, load_images
from stlkit.data.described import TABLE_CHOICES, described
from stlkit.data.images import Summary, resized, summarise, with_domains
from stlkit.data.pictures import CHOICES
from stlkit.errors import InputError, unknown
from stlkit.methods import Method, method_of
from stlkit.methods.lord import on_frozen_code
from stlkit.networks.backbones import try_out
from stlkit.profiles import all_keywords, choose_settings, default_data, keywords_of
from stlkit.support import processes
from stlkit.support.console import warn
from stlkit.support.settings import MANNER, Settings
from stlkit.training.checkpoints import Checkpoint
from stlkit.training.identity import identify
from stlkit.training.run import Run
from stlkit.training.seen import Seen
from stlkit.training.stepper import build_model
from stlkit.training.stored import load_run

_FOR_LOADING = {*CHOICES, *TABLE_CHOICES}


@dataclass(frozen=True)
class Plan:
    settings: Settings
    source: Any  # what the images were loaded from
    given: Images  # the training images as they came
    images: Images  # those that the method can use, at its size
    data: Summary  # of those
    held_out: Images | None
    frozen: Run | None  # for a generator, the run whose code it draws

    def new_model(self) -> Method:
        model = build_model(self.settings, self.data)
        if self.frozen:
            model.encoder.load_state_dict(self.frozen.model.encoder.state_dict())
        return model

    def new_record(self) -> Checkpoint:
        """The run before its first step."""
        record = Checkpoint(self.settings, self.data)
        record.reading = self.images.reading
        record.classes = self.images.classes
        if self.settings.steps:
            record.seen = Seen.of(self.given)
        if self.frozen:
            record.seen = record.seen.joined(self.frozen.seen)
        if (module := self.settings.own_objects.get(self.settings.encoder)) is not None:
            module.train()
            record.start = module.state_dict()
        record.identity = identify(self.settings, self.images)
        return record


def make_plan(
    method: str | type[Method],
    images: Any = None,
    profile: str = "quick",
    preset: str | None = None,
    frozen: Run | None = None,
    hold_out: float | None = None,
    **keywords: Any,
) -> Plan:
    """The arguments are those of `train`."""
    overrides, choices = _sort_keywords(method, keywords)
    settings = choose_settings(method, profile, preset, **overrides)
    if frozen:
        settings = on_frozen_code(settings, frozen.model, overrides)

    source = described(default_data(profile, method) if images is None else images, choices)
    if isinstance(source, Images) and choices:
        raise InputError(f"These images are already read. Pass {[*choices]} to load_images.")
    given = source
    if not isinstance(source, Images):
        given = load_images(source, "train", settings.size, **choices)
    given, held_out = given.split(hold_out) if hold_out else (given, None)

    images = fit_images(given, settings, size_was_given="size" in overrides or bool(frozen))
    settings = fit_settings(settings, images)
    data = summarise(images)
    mine = (dict(vars(settings)), data.hash)
    if any(each != mine for each in processes.from_all(mine)):
        raise InputError("The processes have different data or settings. Give all the same ones.")
    try_out(settings.as_given("encoder"), settings.size)
    build_model(settings, data, prepared=False)  # what cannot be built leaves no folder behind
    return Plan(settings, source, given, images, data, held_out, frozen)


def _sort_keywords(method: Any, keywords: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those that are settings, and those that are choices of `load_images`."""
    own = keywords_of(method)
    known = {*own, *all_keywords(), *_FOR_LOADING, *MANNER, "profile", "preset", "out"}
    overrides, choices = {}, {}
    for name, value in keywords.items():
        if name not in known:
            raise unknown("keyword", name, sorted(known))
        if name in _FOR_LOADING and name not in own:
            choices[name] = value
        else:
            overrides[name] = value
    return overrides, choices


def frozen_run(method: Any, frozen: Run | str | os.PathLike[str] | None) -> Run | None:
    source = frozen if frozen is None or isinstance(frozen, Run) else load_run(frozen)
    if (source and source.settings.method) != ("abcd" if method == "generator" else None):
        raise InputError(
            "A generator is fitted on the code of an ABCD run, and no other method takes one: "
            "train('generator', images, frozen=abcd_run), or --set frozen=RUN_FOLDER."
        )
    return source


def fit_images(images: Images, settings: Settings, size_was_given: bool) -> Images:
    """The images at the training size, less those that the method cannot use."""
    if images.size < settings.size and not size_was_given:
        warn(
            f"Training at {images.size} px, the size of these images, instead of the profile's "
            f"{settings.size}. Load them larger, or pass size={settings.size} to enlarge them."
        )
    else:
        images = resized(images, settings.size)
    if method_of(settings).needs_domains:
        return with_domains(images, settings.method)
    return images


def fit_settings(settings: Settings, images: Images) -> Settings:
    """The settings with the real size, a batch that fits, and the length in steps."""
    method = method_of(settings)
    settings = (_fit_groups if method.grouped else _fit_batch)(settings, images)
    steps = settings.steps
    if steps is None:
        steps = method.stages * settings.epochs * (len(images) // settings.batch_size)
    return settings.with_values(size=images.size, steps=steps)


def _fit_batch(settings: Settings, images: Images) -> Settings:
    # Each process needs whole pairs, and two of them for batch norm.
    unit = processes.count() * (2 if method_of(settings).aligned else 1)
    if len(images) < max(4, 2 * unit):
        raise InputError(
            f"Training needs at least {max(4, 2 * unit)} images; {images.name} has {len(images)}."
        )
    batch_size = max(2 * unit, min(settings.batch_size, len(images)) // unit * unit)
    if batch_size != settings.batch_size:
        why = f"there are only {len(images)} images"
        if len(images) >= settings.batch_size:
            why = f"it must be a multiple of {unit}, and at least {2 * unit}, to be shared evenly"
        warn(f"Using batches of {batch_size} instead of {settings.batch_size}: {why}.")
    return settings.with_values(batch_size=batch_size)


def _fit_groups(settings: Settings, images: Images) -> Settings:
    """Each process needs whole groups, and two of them to tell one domain from another."""
    assert images.labels is not None
    sizes, unit = images.labels.unique(return_counts=True)[1], processes.count()
    if len(sizes) < 2 * unit:
        raise InputError(
            f"{unit} processes need {2 * unit} domains; {images.name} has {len(sizes)}. Use fewer."
        )
    group = min(settings.images_per_domain, int(sizes.median()), settings.batch_size // (2 * unit))
    group = max(2, group)
    domains = min(settings.batch_size // group, len(sizes), len(images) // group)
    domains = max(2 * unit, domains // unit * unit)
    group = min(group, len(images) // domains)
    if (domains * group, group) != (settings.batch_size, settings.images_per_domain):
        warn(
            f"Using batches of {domains} domains × {group} images, instead of "
            f"{settings.batch_size} images in groups of {settings.images_per_domain}. A batch is "
            f"two or more whole groups for each process, and {images.name} has {len(sizes)} "
            f"domains of {sizes.min()} to {sizes.max()} images."
        )
    return settings.with_values(batch_size=domains * group, images_per_domain=group)
