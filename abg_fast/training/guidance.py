"""The two losses that `auto` adds: agreement with a video's neighbours, and with the pilots' vote.

Their state is tensors of fixed shape that change only in place, so a step can be replayed as a CUDA graph.
"""

from dataclasses import dataclass, fields

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from abg_fast.training.config import Settled
from abg_fast.training.world import World

NEIGHBOURS = 3


@dataclass(frozen=True)
class Guidance:
    neighbours: Tensor  # (videos, NEIGHBOURS)
    votes: Tensor  # (sampled videos + 1, classes); the last row is zeros
    vote_rows: Tensor  # (videos,): the row of each, the last if it has none
    # The latest prediction of each video. One class is enough, and needs no videos x classes numbers.
    latest_class: Tensor
    latest_confidence: Tensor

    @staticmethod
    def start(neighbours: Tensor, voted_on: Tensor, votes: Tensor) -> "Guidance":
        videos = len(neighbours)
        rows = torch.full((videos,), len(votes)).index_copy_(0, voted_on, torch.arange(len(votes)))
        latest = torch.zeros(videos, dtype=torch.long), torch.zeros(videos)
        return Guidance(neighbours, F.pad(votes, (0, 0, 0, 1)), rows, *latest)

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device) -> "Guidance":
        return Guidance(**{name: tensor.to(device) for name, tensor in self.tensors().items()})

    def terms(
        self,
        logits: Tensor,
        videos: Tensor,
        seen: Tensor,
        progress: Tensor,
        config: Settled,
        world: World,
        batch: int,
    ) -> dict[str, Tensor]:
        """The weighted losses of this process's share of `batch` target videos. Notes their predictions.

        The vote gives way to the neighbours as `progress` goes from 0 to 1. A video with a `seen` label
        has neither loss, and shows its neighbours that label.
        """
        probabilities, unlabelled = logits.softmax(1), seen < 0
        confidence, guess = probabilities.detach().max(1)
        news = videos, torch.where(unlabelled, guess, seen), torch.where(unlabelled, confidence, 1)
        self._note(torch.stack([column.double() for column in news], 1), world, batch)

        near = self.neighbours[videos]
        agreement = probabilities.gather(1, self.latest_class[near]) * self.latest_confidence[near]
        disagreement = -(self.votes[self.vote_rows[videos]] * logits.log_softmax(1)).sum(1)
        handed_over = (2 * progress).clamp_max(1)
        each = {
            "neighbour": config.neighbour_weight * handed_over * (1 - agreement.mean(1)),
            "pilot": config.pilot_weight * (1 - handed_over) * disagreement,
        }
        # Gradients are averaged over processes, whose shares may differ by a video.
        return {name: (loss * unlabelled).sum() * (world.size / batch) for name, loss in each.items()}

    def _note(self, news: Tensor, world: World, batch: int) -> None:
        if world.size > 1:
            own, news = news, news.new_zeros(batch, news.shape[1])
            news[world.share(batch)] = own
            dist.all_reduce(news)
        videos = news[:, 0].long()
        # A batch that spans two shuffles can hold a video twice. Its last row wins, on every device.
        rows = torch.arange(len(videos), device=videos.device)
        last = self.latest_class.scatter_reduce_(0, videos, rows, "amax", include_self=False)[videos]
        self.latest_class.index_copy_(0, videos, news[last, 1].long())
        self.latest_confidence.index_copy_(0, videos, news[last, 2].float())
