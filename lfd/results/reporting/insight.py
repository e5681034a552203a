"""What an agent makes of a situation: its actions' probabilities, its value, saliency and gaze."""

from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor

from lfd.agents.players import Player
from lfd.episode import SCREEN_SHAPE
from lfd.play.policies import AgentPolicy
from lfd.play.view import Situation
from lfd.results.reporting.boxes import Sprites
from lfd.results.reporting.panel import Insight
from lfd.sprites.model import EMPTY, KIND

GRID = 12
BLUR_SIGMA, SPOT_SIGMA = 3.0, 5.0
FAINT = 0.1
"""A change in probability under this is drawn dimly, even where it is the frame's largest."""


@torch.inference_mode()
def inspect(policy: AgentPolicy, situation: Situation, saliency: bool = False) -> Insight:
    """A recurrent player must have read the present step."""
    agent, past_actions = policy.agent, list(situation.past_actions)
    device = next(agent.parameters()).device
    observation = torch.from_numpy(situation.observation)[None].to(device)
    past = torch.tensor([past_actions], dtype=torch.int64, device=device)
    player = policy.player_after(situation.memory.state_before)
    chances = player(observation, past)[0]
    # A choice may span several steps. It counts for the action that it ends on.
    actions = [agent.expand(choice, past_actions)[-1] for choice in range(len(chances))]
    shares = np.bincount(actions, chances.numpy(force=True), len(policy.view.actions))
    value = next(iter(agent.values(observation, past).values()), None)
    gaze = None
    if "gaze" in agent.config.auxiliary:
        gaze = agent._auxiliary.gaze_maps(observation)[0].numpy(force=True)
    heat = sprites = None
    if model := policy.view.sprite_model:
        # The sprites of the newest step, which come before its empty rows.
        rows = situation.observation[-1, : model.tokens]
        rows = rows[rows[:, KIND] != EMPTY]
        sway = np.zeros(len(rows))
        if saliency and len(rows) > 1:
            sway[1:] = _sway(player, observation, len(rows), model.tokens, past, chances)
        sprites = Sprites(rows, sway)
    elif saliency:
        heat = _saliency(player, situation.observation, past, chances)
    return Insight(
        dict(zip(policy.view.actions, shares.tolist(), strict=True)),
        None if value is None else float(value.mean[0]),
        heat,
        None if gaze is None else gaze / gaze.max(),
        sprites,
    )


def _sway(
    player: Player, observation: Tensor, count: int, tokens: int, past: Tensor, chances: Tensor
) -> np.ndarray:
    """[count - 1]: how far removing each sprite moves the player's probabilities.

    The avatar stays, since all the others are measured from it.
    """
    batch, others = observation.repeat(count - 1, 1, 1, 1), torch.arange(1, count)
    # An empty row has features too. Where the network reads none, one would add a sway of its own
    # to every sprite's, so a neighbour's copy fills the gap: that changes no maximum.
    filler = observation[0, -1, others.roll(1)] if count == tokens else 0
    batch[others - 1, -1, others] = filler
    return _moved(player, batch, past, chances)


def _moved(player: Player, batch: Tensor, past: Tensor, chances: Tensor) -> np.ndarray:
    """[B]: the total variation between `chances` and the probabilities for each observation."""
    answers = player(batch, past.expand(len(batch), -1))
    return (answers - chances).abs().sum(-1).numpy(force=True) / 2


def _saliency(player: Player, observation: np.ndarray, past: Tensor, chances: Tensor) -> np.ndarray:
    """[GRID, GRID], 0 to 1: how far blurring each spot moves the player's probabilities.

    After Greydanus et al. 2018, who compare logits; a player gives only probabilities, so this
    takes their total variation. Unlike a gradient, it also works for greedy players.
    """
    planes = observation.reshape(-1, *SCREEN_SHAPE)
    blurred = np.stack([cv2.GaussianBlur(plane, (0, 0), BLUR_SIGMA) for plane in planes])
    changed = planes + _spots() * (blurred.astype(np.float32) - planes)
    changed = changed.reshape(-1, *observation.shape)
    batch = torch.from_numpy(changed.round().astype(np.uint8)).to(past.device)
    moved = _moved(player, batch, past, chances)
    return moved.reshape(GRID, GRID) / max(moved.max(), FAINT)


@cache
def _spots() -> np.ndarray:
    """[GRID², 1, 84, 84]: Gaussian masks, row by row."""
    side = SCREEN_SHAPE[0]
    centres = (np.arange(GRID) + 0.5) * side / GRID - 0.5
    lines = np.exp(-0.5 * ((np.arange(side) - centres[:, None]) / SPOT_SIGMA) ** 2)
    return np.einsum("ay,bx->abyx", lines, lines).reshape(-1, 1, side, side).astype(np.float32)
