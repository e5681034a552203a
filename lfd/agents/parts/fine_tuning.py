"""Improve an offline player in the emulator, by a Q that is learnt from its replayed games.

The offline player stays as it is, and serves as a prior: π ∝ prior^w · exp(Q / τ), the policy of
KL-regularised policy iteration (Vieillard et al. 2020). Q learns π's values by n-step expected
Sarsa. It begins at 0 and w at 1, so the player begins as the offline one.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import smooth_l1_loss

from lfd.agents.base import LossOutput, summed
from lfd.batch import Batch
from lfd.losses import spread, take
from lfd.nets import Dueling, Encoder, Target, network

N_STEP, TAU, POLYAK = 6, 0.05, 0.02
LEARNING_RATE_SHARE = 0.4
HUBER_WIDTH, SHRINKAGE = 3.0, 1e-3
REWARD_POWER = 0.6
"""Under the logarithm that suits minutes of recordings, Q would pass large prizes by."""
PRIOR_FLOOR = 1e-5
"""Added to the prior, so that Q can raise an action that the prior rules out."""
LAST_PRIOR_WEIGHT, PRIOR_FRAMES = 0.4, 4_000_000
"""The prior's weight w falls to this value over this many frames."""
TRUST_FRAMES = 200_000
"""Q's weight rises over this many frames, so that a short run does not play by noise."""


class FineTuning(nn.Module):
    frames: Tensor
    """The number of frames that Q has learnt from."""

    def __init__(self, critic: Encoder, actions: int) -> None:
        super().__init__()
        self.q = network(critic.first_member(), actions, Dueling)
        for weights in self.q[1].parameters():
            nn.init.zeros_(weights)
        self.target = Target(self.q)
        self.register_buffer("frames", torch.tensor(0))

    def start_from(self, critic: Encoder) -> None:
        self.q[0].load_state_dict(critic.first_member().state_dict())
        self.target.update()

    def forward(self, observations: Tensor, prior: Tensor) -> Tensor:
        """π [B, A]. It plays by the target network, whose values are steadier."""
        return self._policy(self.target(observations), prior)

    def loss(self, batch: Batch) -> LossOutput:
        q, (ahead,) = self.q(batch.observations), batch.ahead
        next_q = self.target(ahead.observations)
        next_value = (self._policy(next_q, batch.extras["next_priors"]) * next_q).sum(-1)
        taken, targets = take(q, batch.actions), ahead.rewards + ahead.discounts * next_value
        losses = {
            "td": smooth_l1_loss(taken, targets, reduction="none", beta=HUBER_WIDTH),
            "shrinkage": SHRINKAGE * spread(q),
        }
        return summed(losses, metrics={"q": taken})

    def after_update(self, frames: int) -> None:
        self.target.update(POLYAK)
        self.frames += frames

    def _policy(self, q: Tensor, prior: Tensor) -> Tensor:
        weight = 1 - (1 - LAST_PRIOR_WEIGHT) * (self.frames / PRIOR_FRAMES).clamp(max=1)
        trust = (self.frames / TRUST_FRAMES).clamp(max=1)
        return (weight * (prior + PRIOR_FLOOR).log() + trust / TAU * q).softmax(-1)

    def _load_from_state_dict(self, state: dict, prefix: str, *rest: Any) -> None:
        if prefix + "frames" not in state:  # an offline run is resumed with --frames
            state |= self.state_dict(prefix=prefix)
        super()._load_from_state_dict(state, prefix, *rest)
