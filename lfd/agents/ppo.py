"""Proximal policy optimisation (Schulman et al. 2017), best started from a clone with `--init`.

The policy is the player itself, play settings included, so it begins as strong as the clone. The
critic shares no weight with it: it reads RAM and the frozen clone's features, so its gradients
cannot spoil what was cloned. The player sees only pictures.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor, nn

from lfd.agents.base import LossOutput, summed
from lfd.agents.online import OnPolicy, OnPolicyConfig, Rollout
from lfd.agents.players import Player
from lfd.batch import Batch, DataStats
from lfd.common.settings import NonNegative, Share
from lfd.losses import adversarial, on_policy
from lfd.losses.policy import cross_entropy
from lfd.nets.discriminator import Discriminator
from lfd.nets.ram_critic import RamCritic
from lfd.nets.targets import Target

FEATURES = 128
CHUNK = 256
"""Pictures in one pass over a rollout."""
HEAD_RATE = 3.0
"""The multiple of the learning rate for the critic and the discriminator, which start afresh."""


@dataclass(frozen=True)
class PpoConfig(OnPolicyConfig):
    """Improve a policy by its own play."""

    clip: NonNegative = 0.2
    """How far from 1 the ratio of an action's new and old probability still pays."""
    gae_lambda: Share = 0.9
    """λ of the advantages: lower trusts the critic more."""
    entropy: NonNegative = 0.01
    """The weight of the policy's entropy."""
    kl: NonNegative = 0.05
    """The first weight of the KL divergence from the player of --init. It falls to 0."""
    cloning: NonNegative = 0.0
    """The first weight of cloning the demonstrations meanwhile. It falls to 0."""
    warmup: Share = 0.03
    """The share of the budget in which only the critic learns."""
    imitation_reward: Literal["none", "gail", "airl", "fairl", "wasserstein"] = "none"
    """Also pay the agent for steps that a discriminator takes for the demonstrator's."""
    imitation_weight: NonNegative = 0.1
    """The weight of that reward."""
    game_weight: NonNegative = 1.0
    """The weight of the game's own reward; 0 leaves imitation alone."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.game_weight and (self.imitation_reward == "none" or not self.imitation_weight):
            raise ValueError("--game-weight 0 leaves no reward; add an --imitation-reward")


class Ppo(OnPolicy):
    Config = PpoConfig
    config: PpoConfig
    defaults: ClassVar = {
        **{"encoder": "strips", "norm": "layer", "frame_differences": True, "label": "next:16"},
        **{"batch_size": 128, "schedule": "cosine", "reward": "log", "life_terminal": True},
    }

    def __init__(self, config: PpoConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.encoder = self.make_encoder(FEATURES)
        self.head = nn.Linear(self.encoder.features, stats.num_actions)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)
        # A transfer sets it; its head otherwise stays 0, which turns the KL term off.
        self.clone = Target(nn.Sequential(self.encoder, self.head), plays=True)
        self.discriminator: Discriminator | None = None
        scale = config.game_weight * max(1.0, stats.return_variance**0.5)
        if config.imitation_reward != "none":
            self.discriminator = Discriminator(self.make_encoder(FEATURES), stats.num_actions)
            scale += 20 * config.imitation_weight
        self.critic = RamCritic(self.encoder.features, scale)

    @property
    def reads_demonstrations(self) -> bool:
        return bool(self.config.cloning or self.discriminator)

    def logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.head(self.encoder(observations))

    def players(self) -> Mapping[str, Player]:
        return {"pi": self.sampling(self.logits), "greedy": self.greedy(self.logits)}

    def phase(self, progress: float) -> int:
        """0 while the critic learns alone."""
        return int(progress >= self.config.warmup)

    def targets(self, rollout: Rollout) -> dict[str, Tensor]:
        config, steps = self.config, rollout.is_step
        encoder, head = self.clone.network.children()
        features = _in_chunks(encoder, rollout.observations)
        values = self.critic(rollout.ram, features)
        rewards = config.game_weight * rollout.rewards + self._imitation_rewards(rollout)
        advantages = on_policy.generalized_advantages(
            rewards, rollout.discounts, values, steps, config.gae_lambda
        )
        # The floor keeps a rollout without rewards from blowing the critic's noise up.
        spread = advantages[steps].std(correction=0) + 0.01 * self.critic.scale
        clone = self.sampling(lambda *_: head(features))(rollout.observations, rollout.past_actions)
        return {
            "ram": rollout.ram,
            "features": features,
            "value_targets": advantages + values,
            "advantages": (advantages - advantages[steps].mean()) / spread,
            "old_probabilities": rollout.probabilities,
            "clone_probabilities": clone * any(weights.any() for weights in head.parameters()),
        }

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        extras = batch.extras
        if "advantages" not in extras:  # held-out demonstrations: how human is it still?
            logits = self.logits(batch.observations, batch.past_actions)
            return LossOutput(cross_entropy(logits, batch.labels), predictions=logits.argmax(-1))
        errors = self.critic(extras["ram"], extras["features"]) - extras["value_targets"]
        losses = {"value": errors.square() / 2}
        metrics = {"value": extras["value_targets"]}
        if self.discriminator:
            losses |= self._discriminator_losses(self.discriminator, batch)
        if self.phase(progress):
            policy_losses, policy_metrics = self._policy_losses(batch, decay=1 - progress)
            losses, metrics = losses | policy_losses, metrics | policy_metrics
        return summed(losses, metrics=metrics)

    def train(self, mode: bool = True) -> Self:
        """Batch statistics stay the clone's, so that the policy learns as it played."""
        super().train(mode)
        self.encoder.eval()
        if self.discriminator:
            self.discriminator.eval()
        return self

    def parameter_groups(self) -> Sequence[tuple[Iterable[nn.Parameter], float]]:
        # A low temperature magnifies every change of the logits.
        policy = [*self.encoder.parameters(), *self.head.parameters()]
        helpers = [*self.critic.parameters()]
        helpers += self.discriminator.parameters() if self.discriminator else []
        return [(policy, min(1.0, self.config.temperature)), (helpers, HEAD_RATE)]

    def _policy_losses(
        self, batch: Batch, decay: float
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        config, extras = self.config, batch.extras
        policy = self.players()["pi"](batch.observations, batch.past_actions)
        ratios = on_policy.probability_ratios(policy, batch.actions, extras["old_probabilities"])
        entropy = on_policy.entropy_of(policy)
        from_clone = on_policy.kl_divergence(extras["clone_probabilities"], policy)
        losses = {
            "policy": on_policy.clipped_surrogate(ratios, extras["advantages"], config.clip),
            "entropy": -config.entropy * entropy,
            "kl": config.kl * decay * from_clone,
        }
        if config.cloning:
            logits = self.logits(extras["human_observations"], batch.past_actions)
            losses["cloning"] = (
                config.cloning * decay * cross_entropy(logits, extras["human_labels"])
            )
        clipped = (ratios - 1).abs() > config.clip
        return losses, {"entropy": entropy, "kl_from_clone": from_clone, "clipped": clipped}

    def _discriminator_losses(self, judge: Discriminator, batch: Batch) -> dict[str, Tensor]:
        extras, form = batch.extras, self.config.imitation_reward
        assert form != "none"
        features = judge.encoder(extras["human_observations"])
        # Where the player holds FIRE, so must the person, or that key alone tells them apart.
        keys = extras["human_labels"]
        keys = self._joystick.firing.argmax(1)[keys] if self.config.hold_fire else keys
        human = judge.inputs(features, keys)
        with torch.no_grad():
            agent = judge.inputs(judge.encoder(batch.observations), batch.actions)
        blends = torch.lerp(human, agent, torch.rand_like(human[:, :1])).requires_grad_()
        return {
            "discriminator": adversarial.discriminator_loss(judge(human), judge(agent), form),
            "penalty": adversarial.gradient_penalty(judge(blends), blends),
            "features": cross_entropy(judge.cloning_head(features), extras["human_labels"]),
        }

    def _imitation_rewards(self, rollout: Rollout) -> Tensor | float:
        judge, form = self.discriminator, self.config.imitation_reward
        if judge is None or form == "none":
            return 0.0
        inputs = judge.inputs(_in_chunks(judge.encoder, rollout.observations), rollout.actions)
        return self.config.imitation_weight * adversarial.imitation_reward(judge(inputs), form)

    def _policy_heads(self) -> list[nn.Linear]:
        return [self.head, *([self.discriminator.cloning_head] if self.discriminator else [])]

    def _without_effect(self, from_init: bool) -> Iterator[tuple[str, str]]:
        if not self.discriminator:
            yield "imitation_weight", "add an --imitation-reward"
        if not from_init:
            yield "kl", "add --init"


def _in_chunks(encoder: nn.Module, observations: Tensor) -> Tensor:
    return torch.cat([encoder(some) for some in observations.split(CHUNK)])
