"""Starting a run from a saved model: `--init-from`."""

from dataclasses import fields, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from abg_fast.data import Domain
from abg_fast.errors import InputError
from abg_fast.model.abg import ABG
from abg_fast.model.settings import Architecture
from abg_fast.training import pilots, views
from abg_fast.training.census import is_spread
from abg_fast.training.config import TrainConfig
from abg_fast.training.kernel_model import kernel
from abg_fast.training.miniature import draw_target, judging_neighbours, most_segments
from abg_fast.training.task import tame_videos

_METHOD_BY_GRAPHS = ("abg-no-graph", "abg", "habg")
_MOST_UNEVEN = 0.55  # total variation from an even mix; half of the classes are at 0.5
_FAMILIAR = 1.5  # the mean squared standard score, which is 1 for the frames that a norm has seen
_FREE = ("method", "dropout", "shared_norm")  # parts of the architecture that the weights do not fix


def configured_like(saved: ABG, config: TrainConfig) -> TrainConfig:
    """`config` with the saved model's architecture. Options that ask for another are refused."""
    fixed = {field.name: getattr(saved.config, field.name) for field in fields(Architecture)}
    fixed = {name: value for name, value in fixed.items() if name not in _FREE}
    for name, value in fixed.items():
        if (asked := getattr(config, name)) not in (value, getattr(TrainConfig, name)):
            raise InputError(
                f"the model of --init-from has {name} {value}, not {asked}: leave that option out"
            )
    config = replace(
        config, base_method=config.base_method or _METHOD_BY_GRAPHS[saved.recipe.graphs], **fixed
    )
    if (recipe := config.settled().recipe).graphs != saved.recipe.graphs:
        raise InputError(
            f"the model of --init-from is {saved.config.method}, whose layers do not fit {recipe.name}: "
            "leave out --method"
        )
    return config


def take_weights(model: ABG, saved: ABG) -> None:
    """All but a critic of another method. The first batch replaces the norms' statistics."""
    for name, part in model.named_children():
        if name != "input_norms" and (name != "alignment" or model.recipe is saved.recipe):
            part.load_state_dict(getattr(saved, name).state_dict())
    for side, norm in model.input_norms.items():
        norm.load_state_dict(_norm_for(saved, side).state_dict(), strict=False)


def _norm_for(model: ABG, side: str) -> torch.nn.Module:
    return model.input_norms[side] if side in model.input_norms else next(iter(model.input_norms.values()))


def stand_in_source(saved: ABG, target: Domain) -> tuple[Domain, list[Tensor]]:
    """For a run without the source: target videos, labelled by pilots that start from the saved model.

    Also returns the model's own probabilities for them, as it is and, where that is sound, with its input
    norm re-estimated.
    """
    videos, classes = draw_target(tame_videos(target)), len(saved.class_names)
    outlines = views.outline(target, videos, most_segments(target.width, target.longest))
    rows = views.Standard.of(outlines)(outlines)
    neighbours, covariance = judging_neighbours(rows), kernel(rows, rows)
    flight = pilots.Flight(neighbours, F.normalize(torch.ones(classes), 1, 0))

    frames = target.centres(videos, saved.config.frames)
    opinions = [saved.predict(frames).float()]
    as_saved = flight.add("as saved", (opinions[0] - 1 / classes, covariance), aligned=False)
    voters = [pilots.unadapted(as_saved) if is_spread(opinions[0].argmax(1), classes) else as_saved]
    norm = _norm_for(saved, "target") if saved.input_norms else None
    if norm is not None and pilots.mostly_one_class(opinions[0]) and _is_familiar(norm, frames):
        voters = [pilots.unadapted(as_saved)]
    elif norm is not None:
        renewed = saved.predict(_moved_onto(norm, frames)).float()
        free = flight.add("re-estimated", (renewed - 1 / classes, covariance), aligned=True, any_mix=False)
        if is_spread(renewed.argmax(1), classes):
            voters, opinions = [pilots.unadapted(free)], [*opinions, renewed]
        # The statistics of a few classes cannot stand for those of all, and there is no source to reweigh.
        elif (flight.mix(free.probabilities) - flight.even).abs().sum() / 2 <= _MOST_UNEVEN:
            voters, opinions = flight.pilots, [*opinions, renewed]
    labels = pilots.vote(voters, neighbours).probabilities.argmax(1).numpy()
    return replace(target.select(videos), labels=labels, class_names=saved.class_names), opinions


def _statistics(norm: torch.nn.Module) -> tuple[Tensor, Tensor]:
    """Its mean and deviation."""
    assert isinstance(norm, torch.nn.BatchNorm1d)
    assert norm.running_mean is not None and norm.running_var is not None
    return norm.running_mean, (norm.running_var + norm.eps).sqrt()


def _is_familiar(norm: torch.nn.Module, frames: Tensor) -> bool:
    mean, deviation = _statistics(norm)
    return bool(((frames - mean) / deviation).square().mean() <= _FAMILIAR)


def _moved_onto(norm: torch.nn.Module, frames: Tensor) -> Tensor:
    """`frames` with the norm's statistics, which is the same as giving the norm theirs."""
    mean, deviation = _statistics(norm)
    own_deviation, own_mean = torch.std_mean(frames, (0, 1))
    return (frames - own_mean) / own_deviation.clamp_min(1e-20) * deviation + mean
