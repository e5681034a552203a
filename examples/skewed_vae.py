"""A VAE that dwells on the images it finds unlikely (Skew-Fit, Pong et al. 2020).

Claim: it fits rare held-out images better than a VAE that draws all images alike. A third VAE
draws by plain counts of a coarse image, which need no network.

It writes reconstructions.png, and rarity.csv for `lfd train --sampler weighted --weigh-by` with
the same `--fold`.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import tyro
from matplotlib.figure import Figure
from scipy.stats import rankdata
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from lfd.data import Transitions, WeightedBatchSampler, serial_means

SIDE, HIDDEN, LATENT = 42, 128, 16
NOISE = 10.0
"""The deviation of a pixel about the decoder's mean, in shades of 255."""
ROUNDS = 6
"""The weights are made anew for each. The first has no losses to go by."""
CAP = 20.0
"""No image weighs more than this many median ones, or flashes of the screen would take over."""


def gaussian_kl(mean: Tensor, deviation: Tensor) -> Tensor:
    """KL(N(mean, deviation²) ‖ N(0, I)): [B, Z] -> [B]."""
    return ((mean.square() + deviation.square() - 1) / 2 - deviation.log()).sum(-1)


def skewed(density: np.ndarray, alpha: float) -> np.ndarray:
    """Sampling weights in proportion to density^α, capped, that sum to 1."""
    weights = density.astype(float) ** alpha
    weights = weights.clip(max=CAP * np.median(weights))
    return weights / weights.sum()


def rank_density(losses: Tensor) -> np.ndarray:
    """Stands in for exp(−loss), which underflows: 1 for the least likely image, N the most."""
    return rankdata(-losses.numpy())


def cell_counts(images: Tensor) -> np.ndarray:
    """For each image, how many look the same at 7x7 pixels of 8 shades."""
    cells = torch.cat([avg_pool2d(some.float(), 6) // 32 for some in images.split(4096)])
    _, cell, counts = cells.flatten(1).unique(dim=0, return_inverse=True, return_counts=True)
    return counts[cell].numpy()


class Vae(nn.Module):
    def __init__(self, average: Tensor) -> None:
        super().__init__()
        self.average = average
        self.encoder, self.decoder = (
            nn.Sequential(
                *(nn.Linear(inputs, HIDDEN), nn.ELU()),
                *(nn.Linear(HIDDEN, HIDDEN), nn.ELU()),
                nn.Linear(HIDDEN, outputs),
            )
            for inputs, outputs in ((SIDE**2, 2 * LATENT), (LATENT, SIDE**2))
        )

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's loss in nats, less the likelihood's constant, and its reconstruction."""
        mean, spread = self.encoder((images - self.average).flatten(1) / 64).chunk(2, -1)
        deviation = nn.functional.softplus(spread) + 1e-3
        latent = mean + deviation * torch.randn_like(mean)
        drawn = self.average + 64 * self.decoder(latent).view_as(images)
        error = ((drawn - images) / NOISE).square().sum((1, 2)) / 2
        return error + gaussian_kl(mean, deviation), drawn

    @torch.no_grad()
    def losses(self, images: Tensor) -> Tensor:
        return torch.cat([self(some)[0] for some in images.split(256)])


def shrink(observations: Tensor) -> Tensor:
    """[B, 1, 84, 84] -> uint8 [B, SIDE, SIDE]."""
    return avg_pool2d(observations[:, 0].float(), 2).byte()


def train(images: Tensor, draw_by: str, alpha: float, steps: int, seed: int) -> Vae:
    torch.manual_seed(seed)
    vae = Vae(images[::16].float().mean(0))
    optimizer = torch.optim.Adam(vae.parameters(), 2e-3, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    density = cell_counts(images) if draw_by == "counts" else np.ones(len(images))
    for step in range(steps):
        if step % max(1, steps // ROUNDS) == 0:
            if draw_by == "loss" and step:
                density = rank_density(vae.losses(images))
            sampler = WeightedBatchSampler(skewed(density, alpha), 64, seed=seed + step)
        # The sampler does the skewing, so the loss is a plain mean.
        loss = vae(images[sampler.draw()])[0].mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return vae


@torch.no_grad()
def draw(images: Tensor, vaes: dict[str, Vae], path: Path) -> None:
    rows = {"held out": images} | {name: vae(images)[1] for name, vae in vaes.items()}
    figure = Figure(figsize=(len(images) * 1.3, len(rows) * 1.3), layout="constrained")
    for axes, (name, row) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(torch.cat([*row], 1), cmap="gray", vmin=0, vmax=int(images.max()))
        axes.set(ylabel=name, xticks=[], yticks=[])
    figure.suptitle("Reconstructions by what each VAE draws by, from a common to a rare image")
    figure.savefig(path)


def main(
    dataset: tyro.conf.Positional[Path],
    steps: int = 6000,
    alpha: float = -1.0,
    fold: str = "1/8",
    out: Path = Path("runs/skewed_vae"),
    seed: int = 0,
) -> dict[str, Any]:
    """Train three VAEs that differ only in how images are drawn.

    Args:
        dataset: The dataset's folder.
        steps: Gradient steps for each VAE.
        alpha: The exponent of the density, from -1 to 0, where nothing is skewed.
        fold: K/N holds out every Nth episode, from the Kth.
        out: The folder for the plot and the weight table.
        seed: Of the weights and the draws.
    """
    training = Transitions(dataset, "train", fold=fold, history=1, n_step=0)
    held_out = Transitions(dataset, "validation", fold=fold, history=1, n_step=0)
    played = training.in_order(shrink)
    seen, unseen = played.observations, held_out.in_order(shrink).observations
    vaes = {by: train(seen, by, alpha, steps, seed) for by in ("uniform", "loss", "counts")}

    losses = {name: vae.losses(unseen) for name, vae in vaes.items()}
    # All three have an equal say in what is rare, and by other draws than those that judge them.
    rarity = torch.stack([vae.losses(unseen) for vae in vaes.values()]).mean(0)
    rare = rarity >= rarity.quantile(0.9)
    pairs, figures = [("loss", "uniform"), ("counts", "uniform")], {}
    print(f"Loss in nats on {len(unseen):,} held-out images, by what training draws by")
    for part, rows in ("rarest tenth", rare), ("the rest", ~rare):
        figures[part] = serial_means({name: loss[rows] for name, loss in losses.items()}, *pairs)
        print(f"{part}:\n{figures[part]}")

    out.mkdir(parents=True, exist_ok=True)
    shares = torch.tensor([0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99])
    shown = rarity.argsort()[(shares * len(rarity)).long()]
    draw(unseen[shown], vaes, out / "reconstructions.png")
    weights = skewed(rank_density(vaes["uniform"].losses(seen)), alpha)
    latest = np.searchsorted(played.indices.numpy(), range(len(training)), side="right") - 1
    table = {key: training.column(key) for key in ("episode", "step")}
    pd.DataFrame(table | {"weight": weights[latest]}).to_csv(out / "rarity.csv", index=False)
    return figures


if __name__ == "__main__":
    tyro.cli(main)
