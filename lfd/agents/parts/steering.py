"""Turn a critic's small, noisy advantages into a player that is better than the clone.

The player adds the advantages, in units of their usual size, to the logits of a clone. That is the
best policy near the clone under a KL penalty (Peng et al. 2019). With `--frames`, that player
becomes the prior of `FineTuning`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, LossOutput, Players
from lfd.agents.online import ReplayAgent, ReplayConfig
from lfd.agents.parts.fine_tuning import LEARNING_RATE_SHARE, N_STEP, REWARD_POWER, FineTuning
from lfd.batch import Batch
from lfd.common.errors import LfdError
from lfd.common.settings import NonNegative, Requires
from lfd.losses import cross_entropy
from lfd.nets import Encoder, constant, shared_features


@dataclass(frozen=True)
class SteeringConfig(ReplayConfig):
    steering: bool = True
    """Also train a clone. The default player adds the agent's advantages to its logits."""
    frozen_clone: Annotated[bool, Requires(steering=True, init=True)] = True
    """Under --init, steer that run's clone as it is, not one that trains further."""
    shrinkage: NonNegative = 0.02
    """The weight of a penalty on squared advantages, which keeps untried actions' near 0."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frames and not self.steering:
            raise LfdError("--frames improves the steered player; add --steering")


class Steering(nn.Module):
    """The clone has a network of its own, since unlike a critic it must not see the avatar move."""

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.encoder = agent.make_encoder()
        self.head = nn.Linear(self.encoder.features, agent.stats.num_actions)
        self.frozen = False
        self.frequencies = constant(torch.tensor(agent.stats.action_frequencies))
        self.gain = nn.Buffer(torch.zeros(()))
        """1 over the usual size of an advantage; 0 until `calibrate`."""

    def beta(self, observations: Tensor, past_actions: Tensor | None = None) -> Tensor:
        """The clone's logits."""
        return self.head(self.encoder(observations))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        if self.frozen:
            return {}
        return {"clone": cross_entropy(self.beta(batch.observations), batch.targets)}

    def forward(self, observations: Tensor, q: Tensor, strength: float) -> Tensor:
        """The steered logits [B, A], from action values or advantages [B, A]."""
        return self.beta(observations) + strength * self.gain * self._centred(q)

    def calibrate(self, qs: Iterable[Tensor]) -> dict[str, float]:
        """From action values [B, A] in states of the training episodes."""
        size = float((self._centred(torch.cat([*qs])).square() @ self.frequencies).mean().sqrt())
        self.gain.fill_(1 / size if size > 1e-6 else 0)
        return {"advantage_size": size}

    def clone_parts(self) -> tuple[Encoder, nn.Linear]:
        return self.encoder, self.head

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.frozen)

    def set_extra_state(self, state: Tensor) -> None:
        self.frozen = bool(state)

    def _centred(self, q: Tensor) -> Tensor:
        return q - (q * self.frequencies).sum(-1, keepdim=True)


class Steered(ReplayAgent):
    """An agent with the players `steered` and `beta`, given its `action_values`."""

    config: SteeringConfig
    steering: Steering | None
    tuning: FineTuning
    """Exists only under --frames."""
    episodic_life, reward_power = True, REWARD_POWER

    def add_steering(self, critic: Encoder) -> None:
        """Call it last in `__init__`. `critic` is the encoder of the action values."""
        self._critic = (critic,)  # in a tuple, or it would be saved twice
        self.steering = Steering(self) if self.config.steering else None
        if self.config.frames:
            self.tuning = FineTuning(critic, self.stats.num_actions)

    def action_values(self, observations: Tensor) -> Tensor:
        """Q or advantages, [B, A]."""
        raise NotImplementedError

    def with_steering(self, players: Players) -> Players:
        """`steered` goes first, and `beta` becomes the clone that it steers."""
        if not self.steering:
            return players
        steered = self.sampling(self._steered_logits, "steering_strength")
        if self.config.frames:
            steered = steered.through(lambda *state: self.explore(*state)[0])
        return {"steered": steered, **players, "beta": self.sampling(self.steering.beta)}

    @shared_features()
    def _steered_logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        assert self.steering
        q = self.action_values(observations)
        return self.steering(observations, q, self.config.steering_strength)

    def calibrate(self, batches: Iterable[Batch]) -> Mapping[str, float]:
        if not self.steering or (self.config.frames and self.tuning.frames):
            return {}  # the prior stays fixed during fine-tuning
        return self.steering.calibrate(self.action_values(each.observations) for each in batches)

    def parameter_groups(self) -> list[tuple[Iterable[nn.Parameter], float]]:
        offline = [p for name, p in self.named_parameters() if not name.startswith("tuning.")]
        online = [(self.tuning.parameters(), LEARNING_RATE_SHARE)] if self.config.frames else []
        return [(offline, 1.0), *online]

    def go_online(self) -> None:
        if not self.tuning.frames:  # or --init has brought one
            self.tuning.start_from(*self._critic)

    def acting_network(self) -> nn.Module:
        return self.tuning

    @shared_features()
    def explore(self, observations: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        prior = self.sampling(self._steered_logits)(observations, past_actions)
        return self.tuning(observations, prior), prior

    def replay_plan(self) -> tuple[tuple[int, ...], float]:
        return (N_STEP,), 0.0

    def replay_loss(self, batch: Batch, progress: float) -> LossOutput:
        return self.tuning.loss(batch)

    def after_replay(self, step: int, progress: float, frames: int) -> None:
        self.tuning.after_update(frames)
