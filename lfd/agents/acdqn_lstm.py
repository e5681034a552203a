"""An actor and critic that choose when to change keys, and to which, knowing the keys before.

Over a horizon of H steps, option 4b + q keeps the last action for q quarters of H and then switches
to b. The last option, 4A, keeps it throughout.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn

from lfd.agents.base import LossOutput, Value, summed
from lfd.agents.parts.bootstrapping import Bootstrapping, BootstrappingConfig
from lfd.agents.parts.unknown_returns import UnknownReturns
from lfd.agents.players import Player
from lfd.batch import Ahead, Batch, DataStats, Needs
from lfd.common.errors import LfdError
from lfd.common.settings import Range, Share
from lfd.losses.actor import advantage_weighted, policy_gradient, standardised, truncated_ratio
from lfd.losses.policy import cross_entropy
from lfd.losses.value import double_q, expected, take
from lfd.nets.encoders import Encoder
from lfd.nets.heads import ActionIn, Embeddings, axis_classes
from lfd.nets.targets import Target

QUARTERS = 4
AXIS_WIDTHS, QUARTER_WIDTH, MEMORY = (22, 21, 21), 20, 256
WARMUP, IMPROVING = range(2)


@dataclass(frozen=True)
class AcdqnLstmConfig(BootstrappingConfig):
    """β, Q^β, π and Q^π over options: when to change keys, and to which."""

    warmup: Share = 0.25
    """The share of the budget in which only the demonstrators' policy and values train."""
    horizon: Annotated[int, Range(QUARTERS, 1024)] = 8
    """Steps that an option spans, and past actions that the LSTM reads; a multiple of 4."""
    target: Literal["max", "double"] = "max"
    """Q^π bootstraps from the target's best option, or from the online network's choice."""
    actor: Literal["original", "weighted"] = "weighted"
    """`weighted` clones the options taken, by their standardised advantages. `original` is a
    truncated policy gradient with no baseline, which negative returns turn from the data."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.horizon % QUARTERS:
            raise LfdError(f"--horizon is {self.horizon}; use a multiple of {QUARTERS}")


def option_labels(last: Tensor, future: Tensor, actions: int) -> Tensor:
    """The option that each demonstrator took: last [B] and future [B, H] -> [B]."""
    changed = future != last[:, None]
    offsets = changed.byte().argmax(-1)  # the first
    switch = QUARTERS * future.gather(1, offsets[:, None])[:, 0]
    switch += QUARTERS * offsets // future.shape[1]
    return torch.where(changed.any(-1), switch, QUARTERS * actions)


class Network(nn.Module):
    """A policy and Q over options, from the pictures and the past actions."""

    switches_to: Tensor

    def __init__(self, encoder: Encoder, stats: DataStats) -> None:
        super().__init__()
        axes, options = axis_classes(stats.action_axes), QUARTERS * stats.num_actions
        width = encoder.features + MEMORY
        self.encoder, self.past_codes = encoder, Embeddings(axes, AXIS_WIDTHS)
        self.lstm = nn.LSTM(self.past_codes.width, MEMORY, batch_first=True)
        self.policy = nn.Linear(width, options + 1)
        # Holding is coded as NOOP in a fifth quarter.
        pairs = torch.tensor([*(divmod(o, QUARTERS) for o in range(options)), (0, QUARTERS)])
        classes = torch.cat([axes[pairs[:, 0]], pairs[:, 1:]], -1)
        self.joint = ActionIn(width, Embeddings(classes, (*AXIS_WIDTHS, QUARTER_WIDTH)))
        self.value = nn.Linear(self.joint.width, 1)
        self.register_buffer("switches_to", torch.arange(options + 1) // QUARTERS, persistent=False)

    def state(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        memories, _ = self.lstm(self.past_codes()[past_actions])
        return torch.cat([self.encoder(observations), memories[:, -1]], -1)

    def masked(self, scores: Tensor, past_actions: Tensor) -> Tensor:
        """One cannot switch to the action that is already held."""
        return scores.masked_fill(self.switches_to == past_actions[:, -1:], -torch.inf)

    def forward(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        """Q of every option."""
        q = self.value(self.joint(self.state(observations, past_actions)))[..., 0]
        return self.masked(q, past_actions)

    def logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.masked(self.policy(self.state(observations, past_actions)), past_actions)

    def logits_and_q(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Of every option; only the logits are masked."""
        state = self.state(batch.observations, batch.past_actions)
        q = self.value(self.joint(state))[..., 0]
        return self.masked(self.policy(state), batch.past_actions), q


class AcdqnLstm(Bootstrapping):
    Config = AcdqnLstmConfig
    config: AcdqnLstmConfig
    paper: ClassVar = {"actor": "original", "n_step": 15, "target_period": 16384, "discount": 0.995}

    def __init__(self, config: AcdqnLstmConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.behavior, self.improved = (Network(self.make_encoder(), stats) for _ in range(2))
        self.target = Target(self.improved)
        self.unknown = UnknownReturns(stats, "discounted")

    def phase(self, progress: float) -> int:
        return IMPROVING if self.reached(self.config.warmup, progress) else WARMUP

    def after_update(self, step: int, progress: float) -> None:
        if self.phase(self.progress) < self.phase(progress):  # π ← β and Q^π ← Q^β
            self.improved.load_state_dict(self.behavior.state_dict())
            self.target.update()
        super().after_update(step, progress)

    def needs(self, progress: float) -> Needs:
        horizon = self.config.horizon
        n_steps = () if self.phase(progress) == WARMUP else (self.config.n_step,)
        return Needs(n_steps=n_steps, past_actions=horizon, future_actions=horizon)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        last, actions = batch.past_actions[:, -1], self.stats.num_actions
        options = option_labels(last, batch.future_actions, actions)
        beta, qs = self.behavior.logits_and_q(batch)
        q_b = take(qs, options)
        losses = {
            "beta": cross_entropy(beta, options),
            "q_b": batch.known["discounted"] * (q_b - batch.returns["discounted"]).abs(),
        }
        likeliest, priorities = beta.argmax(-1), None
        metrics = self.unknown.shares(batch) | {"beta_miss": 1 - (-losses["beta"]).exp()}
        metrics["option_accuracy"] = likeliest == options
        if self.phase(progress) == IMPROVING:
            pi, qs = self.improved.logits_and_q(batch)
            q = take(qs, options)
            priorities = (q - self._targets(batch.ahead[0])).abs()
            losses["q_pi"] = priorities
            if self.config.actor == "weighted":
                losses["pi"] = advantage_weighted(pi, options, standardised(q - expected(pi, qs)))
            else:
                losses["pi"] = policy_gradient(pi, beta, options, q)
            ratios = truncated_ratio(pi, beta, options)
            metrics |= {"q": q, "ratio": ratios, "ratio_times_q": ratios * q}

        at_once = (likeliest % QUARTERS == 0) & (likeliest < QUARTERS * actions)
        first_actions = torch.where(at_once, likeliest // QUARTERS, last)
        output = summed(losses, priorities=priorities, metrics=metrics)
        return replace(output, predictions=first_actions)

    @torch.no_grad()
    def _targets(self, ahead: Ahead) -> Tensor:
        state = ahead.observations, ahead.past_actions
        target_q = self.target(*state)
        chooser = self.improved(*state) if self.config.target == "double" else target_q
        return ahead.rewards + ahead.discounts * double_q(target_q, chooser)

    def logits(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        return (self.improved if improved else self.behavior).logits(observations, past_actions)

    def q(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        return (self.improved if improved else self.behavior)(observations, past_actions)

    def players(self) -> Mapping[str, Player]:
        improved = self.phase(self.progress) == IMPROVING  # until then, π and Q^π are untrained
        return {
            "pi": self.sampling(partial(self.logits, improved)),
            "beta": self.sampling(partial(self.logits, False)),
            "q_b": self.greedy(partial(self.q, False)),
            "q_pi": self.greedy(partial(self.q, improved)),
        }

    def values(self, observations: Tensor, past_actions: Tensor) -> Mapping[str, Value]:
        networks, values = {"q_b": self.behavior}, {}
        if self.phase(self.progress) == IMPROVING:
            networks["q_pi"] = self.improved
        for name, net in networks.items():
            q = net(observations, past_actions).nan_to_num(neginf=0)
            values[name] = Value(expected(net.logits(observations, past_actions), q))
        return values

    def expand(self, choice: int, past_actions: Sequence[int]) -> Sequence[int]:
        (action, quarter), horizon = divmod(choice, QUARTERS), self.config.horizon
        if action == self.stats.num_actions:
            return [past_actions[-1]] * horizon
        return [past_actions[-1]] * (quarter * horizon // QUARTERS) + [action]
