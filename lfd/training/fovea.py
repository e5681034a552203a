"""Teach `--encoder fovea` where the avatar is, from the training episodes' sprites."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lfd.agents.base import Agent
from lfd.batch import Needs
from lfd.common.errors import LfdError
from lfd.data.sprites import DatasetSprites
from lfd.data.transitions import Transitions
from lfd.episode import SCREEN_SHAPE
from lfd.nets.encoders import locator_input
from lfd.nets.fovea import Locator
from lfd.sprites.model import BOTTOM, LEFT, RIGHT, TOP
from lfd.store.dataset import has_screens
from lfd.training.machine import has_bfloat16

MAX_STEPS, BATCH_SIZE, LEARNING_RATE = 600, 32, 0.04


def teach_fovea(agent: Agent, samples: Transitions) -> None:
    """Train one locator on recorded frames, and copy its weights to the agent's others."""
    if not (locators := [module for module in agent.modules() if isinstance(module, Locator)]):
        return
    dataset, config = samples._dataset, samples._config
    if not has_screens(dataset.episodes).all():
        raise LfdError(
            f"{dataset.path}: --encoder fovea finds the avatar in full screens, which some of its "
            "episodes lack; use --encoder strips"
        )
    seeing: dict[str, Any] = {"observation": "sprites", "history": 1, "pooling": None}
    sprites = Transitions(dataset, "train", n_step=0, **asdict(config) | seeing)
    (screen,) = DatasetSprites(dataset, sprites._config).screens(0, slice(1))

    def batch() -> tuple[Tensor, Tensor]:
        indices = torch.randint(len(samples), (BATCH_SIZE,)).numpy()
        avatars = sprites.gather(indices, Needs()).observations[:, 0, 0].float()
        middles = (avatars[:, [TOP, LEFT]] + avatars[:, [BOTTOM, RIGHT]]) / 2
        positions = middles * torch.tensor(np.divide(SCREEN_SHAPE, screen.shape)).float()
        return samples.gather(indices, Needs()).observations, positions

    first, *others = locators
    fast, steps = has_bfloat16(torch.device("cpu")), min(MAX_STEPS, len(samples) // 8 + 1)
    first.train().requires_grad_(True)
    optimizer = torch.optim.AdamW(first.parameters(), weight_decay=0.01, fused=True)
    for step in range(steps):
        observations, positions = batch()
        with torch.autocast("cpu", torch.bfloat16, enabled=fast):
            patches = locator_input(observations, torch.bfloat16 if fast else torch.float32)
            loss = first.loss(patches, positions)
        loss.backward()
        rate = LEARNING_RATE * min(10 * (step + 1) / steps, 1 - step / steps)
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        first.zero_grad()
    first.eval().requires_grad_(False)
    for locator in others:
        locator.load_state_dict(first.state_dict())
