"""Cloning in a style, which an encoder reads from other play (SMILe, Ghasemipour et al. 2019).

One game has no hidden goals for an adversary to find, so the cloning loss trains the encoder.

Claims: the first half of a held-out game helps to predict its second half, and the style of the
best recording raises the score, where that of the worst lowers it. The baselines are a head without
a style, and one with a learnt vector for each episode. All three read a frozen clone's features.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import tyro
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, softplus
from torch.nn.utils.rnn import pad_sequence

import lfd
from lfd.data import Transitions, serial_means

HIDDEN, LATENT = 64, 4
SEGMENT, CONTEXT, TARGET = 32, 8, 2
"""The most steps in a segment; the segments of one episode in a context, and in a target."""
KAPPA = 1e-3


def pool(embeddings: Tensor, real: Tensor) -> Tensor:
    """The mean within each segment, then over those present: [B, K, T, E], [B, K, T] -> [B, E]."""
    means = (embeddings * real[..., None]).sum(2) / real.sum(2, keepdim=True).clamp(min=1)
    return means.sum(1) / real.any(2).sum(1, keepdim=True)


def gaussian_kl(mean: Tensor, deviation: Tensor) -> Tensor:
    """KL(N(mean, deviation²) ‖ N(0, I)): [B, Z] -> [B]."""
    return ((mean.square() + deviation.square() - 1) / 2 - deviation.log()).sum(-1)


def style_loss(logits: Tensor, actions: Tensor, kl: Tensor, kappa: float) -> Tensor:
    return cross_entropy(logits, actions) + kappa * kl.mean()


@dataclass(frozen=True)
class Segments:
    """[..., T, ...] each, padded where `real` is false."""

    features: Tensor
    actions: Tensor
    episodes: Tensor
    real: Tensor

    def __getitem__(self, indices: Tensor) -> "Segments":
        return Segments(*(column[indices] for column in vars(self).values()))

    def by_episode(self) -> dict[int, Tensor]:
        numbers = self.episodes[:, 0]
        return {int(number): (numbers == number).nonzero()[:, 0] for number in numbers.unique()}


def read(data: Transitions, clone: lfd.TrainedPolicy) -> Segments:
    steps, trajectories = data.in_order(clone.features), data.trajectories()
    episodes = torch.tensor(data.column("episode"))[steps.indices].long()
    columns = steps.observations, steps.actions, episodes, torch.ones_like(episodes).bool()
    sizes = [min(SEGMENT, left) for run in trajectories for left in range(len(run), 0, -SEGMENT)]
    return Segments(*(pad_sequence([*c.split(sizes)], batch_first=True) for c in columns))


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, outputs))


class Styled(nn.Module):
    """π(a | s, z). This base has no style: its z is 0."""

    def __init__(self, features: int, num_actions: int, episodes: int) -> None:
        super().__init__()
        self.num_actions, self.head = num_actions, mlp(features + LATENT, num_actions)

    def style(self, context: Segments) -> tuple[Tensor, Tensor]:
        """Segments [B, K] -> z [B, LATENT], and its KL [B]."""
        return torch.zeros(len(context.real), LATENT), torch.zeros(len(context.real))

    def logits(self, features: Tensor, z: Tensor) -> Tensor:
        return self.head(torch.cat([features, z.expand(*features.shape[:-1], -1)], -1))

    def loss(self, context: Segments, target: Segments) -> Tensor:
        z, kl = self.style(context)
        logits = self.logits(target.features, z[:, None, None])
        return style_loss(logits[target.real], target.actions[target.real], kl, KAPPA)


class Encoded(Styled):
    def __init__(self, features: int, num_actions: int, episodes: int) -> None:
        super().__init__(features, num_actions, episodes)
        self.embed, self.gaussian = mlp(2 * features + num_actions, HIDDEN), mlp(HIDDEN, 2 * LATENT)

    def style(self, context: Segments) -> tuple[Tensor, Tensor]:
        features, actions = context.features, one_hot(context.actions[..., :-1], self.num_actions)
        transitions = torch.cat([features[..., :-1, :], 4 * actions, features[..., 1:, :]], -1)
        pooled = pool(self.embed(transitions), context.real[..., 1:])
        mean, spread = self.gaussian(pooled).chunk(2, -1)
        deviation = softplus(spread - 2) + 1e-3  # narrow at first, or the head learns to ignore z
        noise = torch.randn_like(mean) * self.training
        return mean + deviation * noise, gaussian_kl(mean, deviation)


class Tabled(Styled):
    def __init__(self, features: int, num_actions: int, episodes: int) -> None:
        super().__init__(features, num_actions, episodes)
        self.vectors = nn.Parameter(torch.zeros(episodes, LATENT))

    def style(self, context: Segments) -> tuple[Tensor, Tensor]:
        z = self.vectors[context.episodes[:, 0, 0]]
        return z, z.square().sum(-1) / 2


def train(model: Styled, data: Segments, steps: int, rate: float) -> None:
    episodes = [own for own in data.by_episode().values() if len(own) >= CONTEXT + TARGET]
    if not episodes:
        raise lfd.LfdError(
            f"no episode has {2 * (CONTEXT + TARGET) * SEGMENT} steps; use longer ones"
        )
    optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        # Context and target share no step, or z would leak the answer.
        chosen = [episodes[n] for n in torch.randint(len(episodes), (8,))]
        drawn = torch.stack([own[torch.randperm(len(own))[: CONTEXT + TARGET]] for own in chosen])
        loss = model.loss(data[drawn[:, :CONTEXT]], data[drawn[:, CONTEXT:]])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


@torch.no_grad()
def errors(model: Styled, context: Segments, target: Segments) -> Tensor:
    """The cross-entropy of each step of segments [K], in the style of segments [1, K′]."""
    logits = model.logits(target.features[target.real], model.style(context)[0])
    return cross_entropy(logits, target.actions[target.real], reduction="none")


def main(
    run: tyro.conf.Positional[Path],
    dataset: tyro.conf.Positional[Path],
    steps: int = 3000,
    episodes: int = 16,
    max_frames: int = 18_000,
    temperature: float = 0.5,
    seed: int = 0,
) -> dict[str, Any]:
    """Train three heads on a clone's features, and compare them on held-out actions and in play.

    Args:
        run: A clone's folder. It must have held some episodes out.
        dataset: The folder of the dataset that it was trained on.
        steps: Gradient steps for each head.
        episodes: Games for each of three players.
        max_frames: The longest game.
        temperature: Of the players.
        seed: Of the weights and the draws.
    """
    torch.manual_seed(seed)
    clone = lfd.load(run)
    data = clone.make_data(dataset, "train", n_step=0)
    training = read(data, clone)
    held_out = read(clone.make_data(dataset, "validation", n_step=0), clone)
    numbers = 1 + int(max(training.episodes.max(), held_out.episodes.max()))
    sizes = training.features.shape[-1], len(data.actions), numbers
    models = {"no style": Styled(*sizes), "encoder": Encoded(*sizes), "vectors": Tabled(*sizes)}
    for model in models.values():
        train(model, training, steps, 2e-3)
        model.eval()

    # A new episode has no vector, so one is fitted to what the encoder merely reads.
    halves = [own.tensor_split(2) for own in held_out.by_episode().values() if len(own) > 1]
    models["vectors"].head.requires_grad_(False)
    train(models["vectors"], held_out[torch.cat([a for a, _ in halves])], 1 + steps // 10, 3e-2)
    losses = {
        name: torch.cat([errors(model, held_out[a[None]], held_out[b]) for a, b in halves])
        for name, model in models.items()
    }
    figures = {"held out": serial_means(losses, ("encoder", "no style"), ("vectors", "no style"))}
    print(f"Cross-entropy of {len(losses['encoder']):,} actions in held-out second halves")
    print(figures["held out"])

    def styled(model: Styled, episode: int) -> lfd.TrainedPolicy:
        z = model.style(training[training.by_episode()[episode][None]])[0].detach()
        return clone.adjusted(lambda x, _: (model.logits(x, z) / temperature).softmax(-1))

    best, worst = data.column("episode")[data.column("score").argsort()[[-1, 0]]]
    policies = {
        "no-style": styled(models["no style"], best),
        "best-style": styled(models["encoder"], best),
        "worst-style": styled(models["encoder"], worst),
    }
    comparison = lfd.compare_policies(policies, episodes=episodes, max_frames=max_frames)
    print(comparison["text"])
    return figures | {"gains": comparison["differences"]}


if __name__ == "__main__":
    tyro.cli(main)
