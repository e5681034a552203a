"""An actor and critic that choose when to switch action, and to which, given the past actions.

Over a horizon of H steps, option 4b + q keeps the last action for q quarters of H and then switches
to b. The last option, 4A, keeps it throughout.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from lfd import losses
from lfd.agents.base import LossOutput, Value, Values, summed
from lfd.agents.parts.bootstrapping import IMPROVING, WarmupActorCritic, WarmupConfig
from lfd.batch import Ahead, Batch, DataStats, Needs
from lfd.common.errors import LfdError
from lfd.common.settings import Range
from lfd.losses import cross_entropy, expected, take
from lfd.nets import ActionIn, Embeddings, Encoder, Target, axis_classes, constant

QUARTERS = 4
AXIS_WIDTHS, QUARTER_WIDTH, MEMORY = (22, 21, 21), 20, 256


@dataclass(frozen=True)
class AcdqnLstmConfig(WarmupConfig):
    """β, Q^β, π and Q^π over options: when to switch action, and to which."""

    horizon: Annotated[int, Range(QUARTERS, 1024)] = 8
    """The steps that an option spans, and past actions that the LSTM reads; a multiple of 4."""
    target: Literal["max", "double"] = "max"
    """What the critic bootstraps from: the target's best option, or the online network's choice."""
    actor: Literal["original", "weighted"] = "weighted"
    """How the actor learns: `weighted` is advantage-weighted cloning. `original` is a truncated
    policy gradient with no baseline, so negative returns push it away from the data."""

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
    """A policy and Q over options, from the observation and the past actions."""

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
        self.switches_to = constant(torch.arange(options + 1) // QUARTERS)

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
        """The logits and Q of every option; only the logits are masked."""
        state = self.state(batch.observations, batch.past_actions)
        q = self.value(self.joint(state))[..., 0]
        return self.masked(self.policy(state), batch.past_actions), q


class AcdqnLstm(WarmupActorCritic):
    Config = AcdqnLstmConfig
    config: AcdqnLstmConfig

    def __init__(self, config: AcdqnLstmConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.behavior, self.improved = (Network(self.make_encoder(), stats) for _ in range(2))
        self.target = Target(self.improved)

    def copy_behavior(self) -> None:
        self.improved.load_state_dict(self.behavior.state_dict())

    def needs(self, progress: float) -> Needs:
        horizon = self.config.horizon
        return replace(super().needs(progress), past_actions=horizon, future_actions=horizon)

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        last, actions = batch.past_actions[:, -1], self.stats.num_actions
        options = option_labels(last, batch.future_actions, actions)
        beta, qs = self.behavior.logits_and_q(batch)
        q_b = take(qs, options)
        terms = {
            "beta": cross_entropy(beta, options),
            "q_b": batch.known["discounted"] * (q_b - batch.returns["discounted"]).abs(),
        }
        likeliest, priorities = beta.argmax(-1), None
        metrics = self._unknown_returns(batch, "discounted") | {
            "beta_miss": 1 - (-terms["beta"]).exp()
        }
        metrics["option_accuracy"] = likeliest == options
        if self.phase(progress) == IMPROVING:
            pi, qs = self.improved.logits_and_q(batch)
            q = take(qs, options)
            priorities = (q - self._targets(batch.ahead[0])).abs()
            terms["q_pi"] = priorities
            if self.config.actor == "weighted":
                terms["pi"] = losses.advantage_weighted(
                    pi, options, losses.standardised(q - expected(pi, qs))
                )
            else:
                terms["pi"] = losses.policy_gradient(pi, beta, options, q)
            ratios = losses.truncated_ratio(pi, beta, options)
            metrics |= {"q": q, "ratio": ratios, "ratio_times_q": ratios * q}

        at_once = (likeliest % QUARTERS == 0) & (likeliest < QUARTERS * actions)
        first_actions = torch.where(at_once, likeliest // QUARTERS, last)
        output = summed(terms, priorities=priorities, metrics=metrics)
        return replace(output, predictions=first_actions)

    @torch.no_grad()
    def _targets(self, ahead: Ahead) -> Tensor:
        state = ahead.observations, ahead.past_actions
        target_q = self.target(*state)
        chooser = self.improved(*state) if self.config.target == "double" else target_q
        return ahead.rewards + ahead.discounts * losses.double_q(target_q, chooser)

    def logits(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        return (self.improved if improved else self.behavior).logits(observations, past_actions)

    def q(self, improved: bool, observations: Tensor, past_actions: Tensor) -> Tensor:
        return (self.improved if improved else self.behavior)(observations, past_actions)

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        networks, values = {"q_b": self.behavior}, {}
        if self.warmed_up:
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
