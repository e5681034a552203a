"""A recurrent world model with categorical latents (DreamerV2, Hafner et al. 2021).

Claim: having seen a few images of a held-out game, and from then on only the actions, it imagines
the images better than repeating the last one does. With another sequence's actions it should do
worse. No policy is trained inside it: the emulator is exact, and no slower.

It writes imagined.png.
"""

from pathlib import Path
from typing import Any

import torch
import tyro
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, one_hot

from lfd import Batch
from lfd.data import Transitions, serial_means

SIDE, HIDDEN, VARIABLES, CLASSES = 42, 128, 8, 16
SEEN, IMAGINED = 4, 12
"""Steps of a sequence."""
NOISE = 4.0
"""The deviation of a pixel about the decoder's mean, in shades of 255."""
DISCOUNT, LAMBDA = 0.95, 0.95


def categorical_kl(posterior: Tensor, prior: Tensor) -> Tensor:
    """KL(posterior ‖ prior), from log probabilities [..., variables, classes]."""
    return (posterior.exp() * (posterior - prior)).sum((-2, -1))


def lambda_return(
    rewards: Tensor, survival: Tensor, next_values: Tensor, discount: float, mix: float
) -> Tensor:
    """G₀ of Gₜ = rₜ + γ·cₜ·[(1 − λ)·Vₜ₊₁ + λ·Gₜ₊₁], which ends in V: [B, T] each -> [B]."""
    later = next_values[:, -1]
    for t in reversed(range(rewards.shape[1])):
        blend = (1 - mix) * next_values[:, t] + mix * later
        later = rewards[:, t] + discount * survival[:, t] * blend
    return later


def read(data: Transitions) -> tuple[Batch, Tensor]:
    """All the steps, with small images, and the indices [N, T] of every sequence."""
    steps = data.in_order(lambda observations: avg_pool2d(observations[:, 0].float(), 2).byte())
    firsts = (steps.extras["steps_left"] >= SEEN + IMAGINED - 1).nonzero()
    return steps, firsts + torch.arange(SEEN + IMAGINED)


def mlp(inputs: int, outputs: int) -> nn.Module:
    layers = nn.Linear(inputs, HIDDEN), nn.LayerNorm(HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, outputs)
    return nn.Sequential(*layers)


class WorldModel(nn.Module):
    def __init__(self, num_actions: int, average: Tensor) -> None:
        super().__init__()
        self.num_actions, self.average, latent = num_actions, average, VARIABLES * CLASSES
        self.encoder = nn.Sequential(nn.Linear(SIDE**2, HIDDEN), nn.LayerNorm(HIDDEN))
        self.cell = nn.GRUCell(latent + num_actions, HIDDEN)
        self.prior, self.posterior = mlp(HIDDEN, latent), mlp(2 * HIDDEN, latent)
        self.decoder = mlp(HIDDEN + latent, SIDE**2)
        self.outcome = mlp(HIDDEN + latent + num_actions, 2)
        self.value = mlp(HIDDEN + latent, 1)

    def unroll(self, images: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """States [B, T, ...] for T actions, and the log probabilities that each latent came from.

        Where the images run out, the prior takes over from the posterior.
        """
        seen = self.encoder((images - self.average).flatten(2) / 16).unbind(1)
        memory, states, beliefs = torch.zeros(len(actions), HIDDEN), [], []
        for t, action in enumerate(one_hot(actions, self.num_actions).unbind(1)):
            if t < len(seen):
                belief = log_probs(self.posterior(torch.cat([memory, seen[t]], -1)))
            else:
                belief = log_probs(self.prior(memory))
            probs = belief.exp()
            drawn = one_hot((probs / -torch.rand_like(probs).log()).argmax(-1), CLASSES)
            latent = (drawn + probs - probs.detach()).flatten(1)  # straight-through gradient
            states.append(torch.cat([memory, latent], -1))
            beliefs.append(belief)
            memory = self.cell(torch.cat([latent, action], -1), memory)
        return torch.stack(states, 1), torch.stack(beliefs, 1)

    def predict(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Images, rewards, logits of survival, and values."""
        images = self.average + 16 * self.decoder(states).unflatten(-1, (SIDE, SIDE))
        outcome = self.outcome(torch.cat([states, one_hot(actions, self.num_actions)], -1))
        return images, outcome[..., 0], outcome[..., 1], self.value(states)[..., 0]

    def loss(self, real: Batch) -> Tensor:
        states, posterior = self.unroll(real.observations, real.actions)
        prior = log_probs(self.prior(states[..., :HIDDEN]))
        images, rewards, survival, values = self.predict(states, real.actions)
        # KL balancing: the prior moves towards the posterior faster than the other way round.
        kl = 0.8 * categorical_kl(posterior.detach(), prior)
        kl += 0.2 * categorical_kl(posterior, prior.detach())
        survived = (real.ahead[0].discounts > 0).float()
        outcomes = (
            (rewards - real.ahead[0].rewards).square()
            + binary_cross_entropy_with_logits(survival, survived, reduction="none")
            + (values - real.returns["discounted"]).square() * real.known["discounted"]
        )
        pixels = ((images - real.observations) / NOISE).square().sum((-2, -1)) / 2
        return (pixels + 10 * outcomes + kl).mean()  # or the pixels would drown three numbers

    @torch.no_grad()
    def imagine(self, images: Tensor, actions: Tensor) -> list[Tensor]:
        """From SEEN images: one draw of the images, rewards, survival and values after them."""
        states, _ = self.unroll(images[:, :SEEN], actions)
        images, rewards, survival, values = self.predict(states, actions)
        return [each[:, SEEN:] for each in (images, rewards, survival.sigmoid(), values)]


def log_probs(logits: Tensor) -> Tensor:
    return logits.unflatten(-1, (VARIABLES, CLASSES)).log_softmax(-1)


def draw(real: Batch, imagined: list[Tensor], shown: list[int], path: Path) -> None:
    images, rewards, survival, _ = imagined
    figure = Figure(figsize=(IMAGINED + 1, 2.6 * len(shown)), layout="constrained")
    for axes, n in zip(figure.subplots(len(shown)), shown, strict=True):
        last, *later = real.observations[n, SEEN - 1 :].float()
        film = torch.cat([torch.cat([last, *later], 1), torch.cat([last, *images[n]], 1)])
        axes.imshow(film, cmap="gray", vmin=last.min(), vmax=last.max())
        outcomes = zip(rewards[n], real.ahead[0].rewards[n, SEEN:], survival[n], strict=True)
        notes = [f"{guess:.2f} ({true:z.0f})\n{alive:.2f}" for guess, true, alive in outcomes]
        axes.set_xticks((torch.arange(IMAGINED + 1) + 0.5) * SIDE, ["reward\nsurvival", *notes])
        axes.set_yticks([SIDE / 2, 3 * SIDE / 2], ["real", "imagined"])
    figure.suptitle("The last image seen, and the steps after it. Real rewards are in brackets")
    figure.savefig(path)


def main(
    dataset: tyro.conf.Positional[Path],
    steps: int = 5000,
    life_terminal: bool = True,
    out: Path = Path("runs/world_model"),
    seed: int = 0,
) -> dict[str, Any]:
    """Train a world model, and compare what it imagines with held-out games.

    Args:
        dataset: The dataset's folder.
        steps: Gradient steps, of 16 sequences each.
        life_terminal: Survival is of a life, not of the whole game.
        out: The folder for the plot.
        seed: Of the weights and the draws.
    """
    torch.manual_seed(seed)
    settings: dict[str, Any] = {"history": 1, "discount": DISCOUNT, "life_terminal": life_terminal}
    data = Transitions(dataset, "train", **settings)
    training, sequences = read(data)
    model = WorldModel(len(data.actions), training.observations[::16].float().mean(0))
    optimizer = torch.optim.Adam(model.parameters(), 3e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        loss = model.loss(training.take(sequences[torch.randint(len(sequences), (16,))]))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 100)
        optimizer.step()
        schedule.step()

    held_out, sequences = read(Transitions(dataset, "validation", **settings))
    real = held_out.take(sequences[:: 1 + len(sequences) // 1000])
    other_actions = real.actions.roll(len(real.actions) // 2, 0)
    other_actions[:, : SEEN - 1] = real.actions[:, : SEEN - 1]
    imagined = model.imagine(real.observations, real.actions)
    guesses = {
        "imagined": imagined[0],
        "other actions": model.imagine(real.observations, other_actions)[0],
        "last image": real.observations[:, SEEN - 1 : SEEN].float(),
        "mean image": model.average,
    }
    errors = {
        name: (guess - real.observations[:, SEEN:]).square().mean((2, 3))
        for name, guess in guesses.items()
    }
    pairs, figures = [("imagined", name) for name in [*errors][1:]], {}
    print(
        f"Squared error of a pixel, in shades of 255, in {len(other_actions):,} held-out sequences"
    )
    for k in 1, 4, IMAGINED:
        figures[f"step {k}"] = serial_means({by: e[:, k - 1] for by, e in errors.items()}, *pairs)
        print(f"step {k}:", figures[f"step {k}"], sep="\n")

    _, rewards, survival, values = imagined
    dreamt = lambda_return(rewards[:, :-1], survival[:, :-1], values[:, 1:], DISCOUNT, LAMBDA)
    mean = training.returns["discounted"][training.known["discounted"]].mean()
    true, known = real.returns["discounted"][:, SEEN], real.known["discounted"][:, SEEN]
    misses = {"imagined": dreamt - true, "mean return": mean - true}
    figures["return"] = serial_means({by: miss[known].square() for by, miss in misses.items()})
    print("Squared error of the return", figures["return"], sep="\n")

    out.mkdir(parents=True, exist_ok=True)
    rewarded = int(real.ahead[0].rewards[:, SEEN:].abs().sum(1).argmax())
    draw(real, imagined, [len(rewards) // 3, 2 * len(rewards) // 3, rewarded], out / "imagined.png")
    return figures


if __name__ == "__main__":
    tyro.cli(main)
