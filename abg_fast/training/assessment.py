"""What can be said of a trained model without target labels, and a confidence to match."""

import math

import torch
from torch import Tensor

from abg_fast.model.abg import ABG
from abg_fast.training import views
from abg_fast.training.census import MANY_CLASSES, Census
from abg_fast.training.miniature import Sample, agreement
from abg_fast.training.task import Task

_TEMPERATURES = 0.25, 1e4
_BISECTIONS = 30
_CONTRAST = 11.0  # takes the kernel model's scores to logits


def assess(model: ABG, task: Task, calibrate: bool = True) -> dict[str, float]:
    """The summary's label-free entries. With `calibrate`, the mean confidence is set to the estimate."""
    sample = Sample(task)
    embeddings = model.embed(task.target.centres(sample.videos, model.config.frames)).embeddings
    with torch.no_grad():
        logits = model.classifier(embeddings.to(model.classifier.weight)).float().cpu()
    predicted = logits.argmax(1)
    estimate = estimated_accuracy(sample, predicted)
    if calibrate:
        model.temperature = temperature_for(logits, estimate)
    return {"label_free_score": sample.score(predicted), "estimated_accuracy": 100 * estimate}


def estimated_accuracy(sample: Sample, predicted: Tensor) -> float:
    """The geometric mean of two rough estimates, which err on different targets.

    One is the chance given to these classes by a classifier that never trained on its own guesses, whose
    scores fade with the distance from the source. The other is how often neighbours get the same class.
    With many classes both are too low, so it is the agreement with the nearest class mean or, without a
    source, the saved model's chance alone.
    """
    many = sample.classes > MANY_CLASSES
    if many and not sample.task.opinions:
        return float((Census(sample).guesses == predicted).float().mean())
    opinions = sample.task.opinions or [
        (_CONTRAST * sample.fit(view)[0]).softmax(1) for view in (sample.view, views.unaligned(*sample.sides))
    ]
    chance = max(float(opinion.gather(1, predicted[:, None]).mean()) for opinion in opinions)
    return chance if many else math.sqrt(chance * float(agreement(predicted, sample.neighbours)))


def temperature_for(logits: Tensor, confidence: float) -> float:
    """The one at which the mean confidence comes nearest to `confidence`."""
    cold, hot = _TEMPERATURES
    for _ in range(_BISECTIONS):
        middle = math.sqrt(cold * hot)
        too_sure = (logits / middle).softmax(1).amax(1).mean() > confidence
        cold, hot = (middle, hot) if too_sure else (cold, middle)
    return cold
