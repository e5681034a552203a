"""Open a run of format 1 as one of format 2, which plays as it did. The files stay as they are."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent
from lfd.batch import Batch
from lfd.losses.actor import advantage_weighted, standardised
from lfd.losses.policy import cross_entropy
from lfd.nets.encoders import Encoder

AUTO_HEADS = ("delayed:2", "delayed:4", "delayed:8", "next:16", "next:400", "last:400,delayed:8")
"""`auto` was `bc` with a head for each of these label rules, of which one played."""

SHARED_DEFAULTS: dict[str, Any] = {
    **{"preset": "default", "init": None, "observation": "grey", "held_out": None},
    **{"members": 1, "features": None, "auxiliary": [], "auxiliary_weight": 0.5},
    **{"aligned_steps": False, "label_window": 1, "success_weight": 1.0, "life_cost": 0.0},
    **{"mirror": False, "flip": False, "detours": 0, "target_return": None, "stall_steps": 0},
    **{"evaluations": 0, "evaluation_episodes": 8, "evaluation_frames": 18_000},
    **{"snapshots": False, "cuda_graph": False, "steering_strength": 1.0},
}
_UNSTEERED = {"steering": False, "frozen_clone": True, "shrinkage": 0.0}
_APART = {"shared_trunk": False, "shared_value": False}
AGENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "bc": {"memory": "none", "context": 16, "burn_in": 4, "last_action": False},
    "detached": _UNSTEERED | {"actor": "original", "td_trunk": False, "shared_value": False},
    "behavioral-dist": _UNSTEERED | {"actor": "original", "n_step": 0, "shared_value": False},
    "lfd-dqn": _UNSTEERED,
    "behavioral-embedded": {"actor": "original"},
    "acdqn-lstm": {"actor": "original"},
    "rbi": {"sharpen": "before", "shared_trunk": False},
    "cql": {"shared_value": False},
    "bcq": {"shared_value": False},
    "iql": _APART | {"standardize": False, "baseline": "v"},
    "sac": _APART | {"scale_to_returns": False},
}
"""What a run of format 1 meant by lacking a setting. Both tables are frozen."""


def migrate_config(config: dict[str, Any]) -> dict[str, Any]:
    """It gains `tilt` or `auto_head` where the weights need the functions below."""
    if config["format_version"] > 1:
        return config
    settings, stats = dict(config["settings"]), config["stats"]
    stats = stats | {"reward_scale": max(1.0, abs(stats["mean_score"]))}
    config = config | {"settings": settings, "stats": stats}
    # A fovea found the avatar by probes in the emulator.
    settings.pop("probes", None)
    if config["agent"] != "auto":  # auto's setting includes them already
        settings["online_frames"] = settings.get("online_frames", 0) + config.get("probe_frames", 0)
    if config.get("asked"):
        config["asked"] = [name for name in config["asked"] if name != "probes"]
    strength = settings.pop("steering_strength", None)
    if settings.get("steering"):
        config["tilt"] = "calibrated" if strength is None else "plain"
        settings["steering_strength"] = 1.0 if strength is None else strength
    if config["agent"] == "auto" and "played_by" not in config:
        config |= {"played_by": "bc", "auto_head": AUTO_HEADS.index(settings.pop("head"))}
        settings.pop("flips", None)
        settings["features"] = settings["features"] or 128
    lacking = SHARED_DEFAULTS | AGENT_DEFAULTS.get(config.get("played_by", config["agent"]), {})
    return config | {"settings": lacking | settings}


def migrate_agent(agent: Agent, config: dict[str, Any]) -> None:
    """Give a new agent the parts that the run's weights are for."""
    if "tilt" in config:
        agent.steering = Tilt(agent, calibrated=config["tilt"] == "calibrated")


def migrate_weights(agent: Agent, config: dict[str, Any], weights: dict) -> dict[str, Any]:
    """Those that `agent` can load."""
    if (head := config.get("auto_head")) is None:
        return weights
    counts = weights["counts"][head]
    agent._frequencies.copy_(counts / counts.sum())
    kept = {name: x for name, x in weights.items() if name.startswith(("encoder.", "_auxiliary."))}
    for name in ("weight", "bias"):
        kept[f"head.{name}"] = weights[f"heads.{name}"].chunk(len(AUTO_HEADS))[head]
    return kept


class Tilt(nn.Module):
    """Stands in for `Steering`. It steers by residual logits, which advantage-weighted cloning
    learns on the agent's own features. Its clone is the frozen one of --init, or the agent's β."""

    strength: Tensor

    def __init__(self, agent: Agent, calibrated: bool) -> None:
        super().__init__()
        self._agent, self.calibrated = (agent,), calibrated  # in a tuple, or it would be saved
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
        self.given = bool(self.clone and self.clone.head.weight.any())  # else it stayed at 0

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
        """It keeps the strength that it has."""
        return {}

    def clone_parts(self) -> tuple[Encoder, nn.Linear]:
        return (self.clone.encoder, self.clone.head) if self.given else self._own()

    def _own(self) -> tuple[Encoder, nn.Linear]:
        (agent,) = self._agent
        encoder = next(part for part in agent.modules() if isinstance(part, Encoder))
        return encoder, agent._policy_heads()[0]
