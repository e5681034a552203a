"""Base classes of the agents that bootstrap from a target network, n steps on."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, Players, RecipeConfig, Value, Values
from lfd.batch import Ahead, DataStats, Needs
from lfd.common.settings import Count, Range, Share
from lfd.losses import double_q, expected
from lfd.nets import Target, last_layer, q_head, trunk_and_heads

ORIGINAL_TARGETS = {"n_step": 15, "target_period": 16384, "discount": 0.995}
"""The original code's, for `--preset paper`."""
WARMUP, IMPROVING = range(2)


@dataclass(frozen=True)
class NStepConfig(RecipeConfig):
    n_step: Count = 8
    """The number of steps of real rewards in a target, before it bootstraps."""


@dataclass(frozen=True)
class SharedValueConfig(NStepConfig):
    shared_value: bool = True
    """Learn Q as a value of the state, plus a small part for each action."""


@dataclass(frozen=True)
class BootstrappingConfig(NStepConfig):
    target_period: Annotated[int, Range(1, 2**53)] = 8000
    """Copy the target networks after this many gradient steps."""
    periods: Annotated[int, Range(1, 2**53)] = 100
    """Also copy the target networks this many times over the budget, so that a short run learns."""

    def period(self, progress: float) -> int:
        return int(progress * self.periods)


class Bootstrapping(Agent):
    """Asks for n-step batches, and copies the online network to `self.target` periodically."""

    config: BootstrappingConfig
    target: Target
    progress = 0.0
    """As of the last update. It is saved with the weights, but reading it waits for no GPU."""
    earlier_progress = 0.0
    """The furthest before a resume. A larger budget sets progress back, but not the phase."""

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(self.config.n_step,))

    def after_update(self, step: int, progress: float) -> None:
        new_period = self.config.period(progress) != self.config.period(self.progress)
        if new_period or step % self.config.target_period == 0:
            self.target.update()
        self.progress = progress

    def get_extra_state(self) -> Tensor:
        furthest = max(self.progress, self.earlier_progress)
        return torch.tensor([self.progress, furthest], dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self.progress, self.earlier_progress = state.tolist()


class DoubleDqn(Bootstrapping):
    """Plays greedily on `q`, and bootstraps from the target's value of that choice."""

    online: nn.Sequential

    def q(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.online(observations)

    @torch.no_grad()
    def td_targets(self, ahead: Ahead) -> Tensor:
        target_q = self.target(ahead.observations)
        next_value = double_q(target_q, self.q(ahead.observations, ahead.past_actions))
        return ahead.rewards + ahead.discounts * next_value

    def players(self) -> Players:
        return {"greedy": self.greedy(self.q)}

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        return {"q": Value(self.q(observations, past_actions).amax(-1))}


@dataclass(frozen=True)
class WarmupConfig(BootstrappingConfig):
    warmup: Share = 0.25
    """The share of the budget in which only the demonstrators' policy and values train."""


class WarmupActorCritic(Bootstrapping):
    """Learns the demonstrators' β and Q^β. After the warm-up, π and Q^π start as their copies."""

    config: WarmupConfig
    paper: ClassVar[dict[str, Any]] = {"actor": "original", **ORIGINAL_TARGETS}

    def copy_behavior(self) -> None:
        """π ← β and Q^π ← Q^β."""
        raise NotImplementedError

    def logits(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        """π's logits if `improved`, or else β's."""
        raise NotImplementedError

    def q(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        """Q^π if `improved`, or else Q^β."""
        raise NotImplementedError

    def phase(self, progress: float) -> int:
        return IMPROVING if max(progress, self.earlier_progress) >= self.config.warmup else WARMUP

    @property
    def warmed_up(self) -> bool:
        """Until then, π and Q^π are untrained, and β and Q^β play in their place."""
        return self.phase(self.progress) == IMPROVING

    def needs(self, progress: float) -> Needs:
        return Needs() if self.phase(progress) == WARMUP else super().needs(progress)

    def after_update(self, step: int, progress: float) -> None:
        if self.phase(self.progress) < self.phase(progress):
            self.copy_behavior()
            self.target.update()
        super().after_update(step, progress)

    def players(self) -> Players:
        return {
            "pi": self.sampling(partial(self.logits, self.warmed_up)),
            "beta": self.sampling(partial(self.logits, False)),
            "q_b": self.greedy(partial(self.q, False)),
            "q_pi": self.greedy(partial(self.q, self.warmed_up)),
        }


@dataclass(frozen=True)
class PolyakConfig(SharedValueConfig):
    polyak: Share = 0.05
    """The share of the way to the online networks that the targets move in each update."""


@dataclass(frozen=True)
class TwinCriticsConfig(PolyakConfig):
    shared_trunk: bool = True
    """Make the actor and the critics heads on one encoder. It is much faster."""


class PolyakActorCritic(Agent):
    """An actor and critics, whose target network trails them smoothly."""

    config: PolyakConfig
    target: Target
    paper: ClassVar[dict[str, Any]] = {"shared_value": False, "n_step": 1, "polyak": 0.005}

    def logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        raise NotImplementedError

    def needs(self, progress: float) -> Needs:
        return Needs(n_steps=(self.config.n_step,))

    def after_update(self, step: int, progress: float) -> None:
        self.target.update(self.config.polyak)

    def players(self) -> Players:
        return {"pi": self.sampling(self.logits), "greedy": self.greedy(self.logits)}


class Twins(nn.ModuleList):
    def forward(self, inputs: Tensor) -> Tensor:
        """[B, A, 2]. The lower of the two offsets overestimation (Fujimoto et al. 2018)."""
        return torch.stack([critic(inputs) for critic in self], -1)


class TwinCritics(PolyakActorCritic):
    paper: ClassVar = PolyakActorCritic.paper | {"shared_trunk": False}

    def __init__(self, config: TwinCriticsConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.trunk, head = trunk_and_heads(self.make_encoder, config.shared_trunk)
        self.pi = head(stats.num_actions)
        self.critics = Twins(head(stats.num_actions, q_head(config.shared_value)) for _ in range(2))
        whole = nn.Sequential(self.trunk, self.critics) if config.shared_trunk else self.critics
        self.target = Target(whole)

    def logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.pi(self.trunk(observations))

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        inputs = self.trunk(observations)
        return {"q": Value(expected(self.pi(inputs), self.critics(inputs).amin(-1)))}

    def _policy_heads(self) -> list[nn.Linear]:
        return [last_layer(self.pi)]
