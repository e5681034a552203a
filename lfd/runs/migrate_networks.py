"""Load the weights of those runs of format 1 whose networks differ from today's."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent
from lfd.batch import Batch
from lfd.losses import advantage_weighted, cross_entropy, standardised
from lfd.nets.encoders import Encoder
from lfd.runs.migrate import AUTO_HEADS


def migrate_agent(agent: Agent, config: dict[str, Any]) -> None:
    """Give a new agent the older modules that the run's weights belong to."""
    if "tilt" in config:
        agent.steering = Tilt(agent, calibrated=config["tilt"] == "calibrated")


def migrate_weights(agent: Agent, config: dict[str, Any], weights: dict) -> dict[str, Any]:
    """The weights in the form that `agent` loads. An old `auto` keeps only the head that played."""
    if (head := config.get("auto_head")) is None:
        return weights
    counts = weights["counts"][head]
    agent._frequencies.copy_(counts / counts.sum())
    kept = {name: x for name, x in weights.items() if name.startswith(("encoder.", "_auxiliary."))}
    for name in ("weight", "bias"):
        kept[f"head.{name}"] = weights[f"heads.{name}"].chunk(len(AUTO_HEADS))[head]
    return kept


class Tilt(nn.Module):
    """Format 1's `Steering`. It steers by residual logits, which advantage-weighted cloning
    learns on the agent's own features. Its clone is the frozen one of --init, or the agent's β."""

    strength: Tensor

    def __init__(self, agent: Agent, calibrated: bool) -> None:
        super().__init__()
        self._agent, self.calibrated = (agent,), calibrated  # the tuple avoids a submodule
        width, actions = self._own()[0].features, agent.stats.num_actions
        self.behavior, self.tilt = nn.Linear(width, actions), nn.Linear(width, actions)
        self.clone: Any = None
        if agent.config.frozen_clone:  # type: ignore[attr-defined]
            parts = {"encoder": agent.make_encoder(), "head": nn.Linear(width, actions)}
            self.clone = nn.ModuleDict(parts)
        self.register_buffer("strength", torch.zeros(()))
        self.given = False
        self.register_load_state_dict_post_hook(Tilt._loaded)

    def _loaded(self, _: object) -> None:
        self.given = bool(self.clone and self.clone.head.weight.any())  # all 0 without --init

    def beta(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        encoder, head = self._own()
        return head(encoder(observations))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features, (agent,) = self._own()[0](batch.observations), self._agent
        with torch.no_grad():
            v = next(iter(agent.values(batch.observations, batch.past_actions).values())).mean
        advantages = standardised(batch.known["discounted"] * (batch.returns["discounted"] - v))
        tilted = (behavior := self.behavior(features)).detach() + self.tilt(features)
        return {
            "behavior": cross_entropy(behavior, batch.actions),
            "tilt": advantage_weighted(tilted, batch.actions, advantages),
        }

    def forward(self, observations: Tensor, q: Tensor, strength: float) -> Tensor:
        (encoder, head), features = self.clone_parts(), self._own()[0](observations)
        clone = head(encoder(observations) if self.given else features)
        return clone + (strength * self.strength if self.calibrated else strength) * self.tilt(
            features
        )

    def calibrate(self, qs: Iterable[Tensor]) -> dict[str, float]:
        """Do nothing: the stored strength stays."""
        return {}

    def clone_parts(self) -> tuple[Encoder, nn.Linear]:
        return (self.clone.encoder, self.clone.head) if self.given else self._own()

    def _own(self) -> tuple[Encoder, nn.Linear]:
        (agent,) = self._agent
        encoder = next(part for part in agent.modules() if isinstance(part, Encoder))
        return encoder, agent._policy_heads()[0]
