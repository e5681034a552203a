"""Proximal policy optimisation (Schulman et al. 2017), best begun from a clone.

`OnPolicyLoop` (training/online.py) collects a rollout, and takes a step of `update_loss` on each of
its `minibatches`. That loss is the clipped surrogate, a value loss, an entropy bonus and a KL
penalty towards the starting clone. `--imitation-reward` adds a discriminator, as in GAIL.

PPO optimises the policy as it plays, temperature and other play settings included, so it begins as
strong as the clone of `--init` or `--pretrain`. The critic shares no weight with it: it reads RAM
and the frozen clone's features, so its gradients cannot spoil what was cloned. The policy sees no
RAM. The players are `pi`, the default, and `greedy`.

Besides the fields below and `Ppo.defaults`, it inherits `games=32` and `human_starts=0.5`
(online.py), and Muon with `batch_size=256` (training/config.py). It sees sprites where the data has
full screens, and `Ppo._on_pixels` applies otherwise. Without a budget it trains for 5 minutes.
`--init` brings the clone's own network and play settings.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, one_hot

from lfd import losses
from lfd.agents.base import LossOutput, Players, summed
from lfd.agents.online import OnlineAgent, OnlineConfig, Rollout
from lfd.batch import Batch, DataStats, Tensors
from lfd.common.settings import NonNegative, Range, Requires, Share
from lfd.episode import RAM_BYTES
from lfd.losses import cross_entropy
from lfd.nets import Encoder, Target
from lfd.sprites.model import BOTTOM, KIND, MOVE_X, MOVE_Y, STILL, TOP, TRACKED

FEATURES = 128
HIDDEN, DISCRIMINATOR_HIDDEN = 256, 128
INPUT_NORM = 4
"""The Euclidean norm of the state's part, and of the action's part, of the discriminator's input.
The gradient penalty holds its slope near 1, so this bounds how far each part can move its logit."""
STRAY_MOVES = 0.01
"""The share of all moves that may lie above the playfield, and again below it."""
CHUNK = 256
"""The number of a rollout's observations that are encoded at once."""
HEAD_RATE = 3.0
"""The multiple of the learning rate for the critic and the discriminator, which start afresh."""
PRETRAINING_RATE = 8.0
"""The multiple of the learning rate for cloning."""
IMITATING = Requires(imitation_reward=("gail", "airl", "fairl", "wasserstein"))


@dataclass(frozen=True)
class PpoConfig(OnlineConfig):
    """Improve a policy by its own play."""

    pretrain: bool = False
    """First clone the demonstrations for --steps or --minutes, and then play the --frames."""
    imitation_reward: Literal["none", "gail", "airl", "fairl", "wasserstein"] = "none"
    """Also reward the agent for steps that a discriminator mistakes for the demonstrator's."""
    game_weight: NonNegative = 1.0
    """The weight of the game's own reward; with 0, the agent only imitates."""
    kl: NonNegative = 0.05
    """The initial weight of the KL divergence from the starting clone. It falls to 0."""
    entropy: NonNegative = 0.01
    """The weight of the entropy bonus."""
    imitation_weight: Annotated[NonNegative, IMITATING] = 0.1
    """The weight of the imitation reward."""
    clip: NonNegative = 0.2
    """The ratio of an action's new and old probability is clipped to 1 ± this."""
    gae_lambda: Share = 0.9
    """The λ of generalised advantage estimation; a lower one trusts the critic more."""
    cloning: NonNegative = 0.0
    """The initial weight of a cloning loss on the demonstrations. It falls to 0."""
    warmup: Share = 0.03
    """The share of the budget in which only the critic learns."""
    rollout_steps: Annotated[int, Range(1, 2**17)] = 2048
    """How many steps are played, over all games, before learning from them."""
    epochs: Annotated[int, Range(1, 1000)] = 2
    """The number of passes over each rollout."""
    # Shared settings that PPO has other defaults for: one network, which plays its plain softmax.
    members: Annotated[int, Range(1, 64)] = 1
    temperature: Annotated[float, Range(1e-3)] = 1.0
    prior_correction: Share = 0.0
    stall_steps: Annotated[int, Range(0, 2**12)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.game_weight and (self.imitation_reward == "none" or not self.imitation_weight):
            raise ValueError("--game-weight 0 leaves no reward; add an --imitation-reward")
        if self.pretrain and not self.frames:
            raise ValueError("--pretrain leaves no budget for PPO; add --frames")


@dataclass(frozen=True)
class Minibatch(Tensors):
    """Steps of a rollout, with the quantities computed once before the updates on it."""

    observations: Tensor
    past_actions: Tensor
    actions: Tensor
    old_probabilities: Tensor
    advantages: Tensor
    value_targets: Tensor
    ram: Tensor
    clone_features: Tensor
    clone_probabilities: Tensor
    decay: Tensor
    """1 - progress. It is a tensor, so that a CUDA graph reads it anew."""


class RamCritic(nn.Module):
    """(uint8 [B, 128], features [B, F]) -> V [B]. A byte may be a number or eight flags, so it
    enters as both. `scale` is the size that the returns are expected to have."""

    def __init__(self, features: int, scale: float) -> None:
        super().__init__()
        self.scale = scale
        self.layers = nn.Sequential(
            *(nn.Linear(9 * RAM_BYTES + features, HIDDEN), nn.LayerNorm(HIDDEN), nn.ReLU()),
            *(nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)),
        )

    def forward(self, ram: Tensor, features: Tensor) -> Tensor:
        bits = (ram[..., None] >> torch.arange(8, dtype=torch.uint8, device=ram.device)) & 1
        inputs = torch.cat([ram / 128 - 1, bits.flatten(1) / 2 - 0.25, features], dim=1)
        return self.scale * self.layers(inputs)[:, 0]


class Playfield(nn.Module):
    """Hides the sprites above and below the rows in which the people's screens show moves.
    A scoreboard lies there, and its digits alone would tell a person's game from an agent's."""

    moves: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("moves", torch.zeros(256))

    def watch(self, sprites: Tensor) -> None:
        """Count the moves in each row. One of a half pixel is only a change of shape."""
        moves = (sprites[..., MOVE_X : MOVE_Y + 1].long() - STILL).abs().amax(-1)
        moved = (moves > 1) & (sprites[..., KIND] == TRACKED)
        self.moves.index_add_(0, sprites[..., TOP].long().flatten(), moved.float().flatten())

    def forward(self, sprites: Tensor) -> Tensor:
        stray, above = STRAY_MOVES * self.moves.sum(), self.moves.cumsum(0)
        below = self.moves.sum() - above + self.moves
        top, bottom = sprites[..., TOP].long(), sprites[..., BOTTOM].long()
        shown = (above[bottom] >= stray) & (below[top] >= stray)
        shown[..., 0].fill_(True)  # the avatar
        return sprites * shown[..., None]


class Discriminator(nn.Module):
    """f(s, a) on a clone's features of the playfield. Only cloning trains those, so they hold what
    decides the action, and f cannot fit them to irrelevant cues."""

    def __init__(self, encoder: Encoder, actions: int, sprites: bool) -> None:
        super().__init__()
        self.encoder, self.actions = encoder, actions
        self.playfield = Playfield() if sprites else None
        self.cloning_head = nn.Linear(encoder.features, actions)
        self.head = nn.Sequential(
            nn.Linear(encoder.features + actions, DISCRIMINATOR_HIDDEN),
            nn.ReLU(),
            nn.Linear(DISCRIMINATOR_HIDDEN, 1),
        )

    def features(self, observations: Tensor) -> Tensor:
        return self.encoder(self.playfield(observations) if self.playfield else observations)

    def inputs(self, features: Tensor, actions: Tensor) -> Tensor:
        """[B, features + A], without gradient."""
        states = layer_norm(features.detach(), features.shape[1:]) / features.shape[1] ** 0.5
        return INPUT_NORM * torch.cat([states, one_hot(actions, self.actions)], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(inputs)[:, 0]


class Ppo(OnlineAgent):
    Config = PpoConfig
    config: PpoConfig
    defaults: ClassVar = {
        "learning_rate": 1e-3,
        "weight_decay": 0.0,
        "mirror": False,
        "reward": "log",
        "discount": 0.99,
        "life_terminal": True,
        "life_cost": 0.0,
    }
    _on_pixels: ClassVar = {
        "optimizer": "adam",
        "learning_rate": 2.5e-4,
        "batch_size": 128,
        "norm": "layer",
        "random_shift": 0,
        "temperature": 1.0,
        "prior_correction": 0.0,
    }
    paper: ClassVar = {"learning_rate": 2.5e-4, "batch_size": 256, "reward": "clip", "clip": 0.1}

    def __init__(self, config: PpoConfig, stats: DataStats) -> None:
        super().__init__(config, stats)
        self.encoder = self.make_encoder(FEATURES)
        self.head = nn.Linear(self.encoder.features, stats.num_actions)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)
        # If nothing was cloned, its head stays 0, which turns the KL term off.
        self.clone = Target(nn.Sequential(self.encoder, self.head), plays=True)
        self.discriminator: Discriminator | None = None
        scale = config.game_weight * max(1.0, stats.return_variance**0.5)
        if config.imitation_reward != "none":
            encoder, sprites = self.make_encoder(FEATURES), stats.observation == "sprites"
            self.discriminator = Discriminator(encoder, stats.num_actions, sprites)
            scale += 20 * config.imitation_weight
        self.critic = RamCritic(self.encoder.features, scale)

    def logits(self, observations: Tensor, past_actions: Tensor) -> Tensor:
        return self.head(self.encoder(observations))

    def players(self) -> Players:
        return {"pi": self.sampling(self.logits), "greedy": self.greedy(self.logits)}

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        """The cloning loss, for --pretrain, --cloning and validation. PPO's is `update_loss`."""
        logits = self.logits(batch.observations, batch.past_actions)
        return LossOutput(cross_entropy(logits, batch.targets), predictions=logits.argmax(-1))

    def go_online(self) -> None:
        self.clone.update()

    @torch.no_grad()
    def minibatches(
        self, rollout: Rollout, count: int, size: int, decay: float
    ) -> Iterator[Minibatch]:
        """Reshuffled passes over the rollout's steps, with their advantages."""
        self.eval()
        config, (encoder, head) = self.config, self.clone.network.children()
        rows = torch.arange(len(rollout.actions), device=rollout.actions.device)
        observations, steps = rollout.observations(rows, self.stats.history), rows[rollout.is_step]
        features, past_actions = _in_chunks(encoder, observations), rollout.past_actions.long()
        values = self.critic(rollout.ram, features)
        rewards = config.game_weight * rollout.rewards
        rewards = rewards + self._imitation_rewards(observations, rollout.actions)
        advantages = losses.generalized_advantages(
            rewards, rollout.discounts, values, rollout.is_step, config.gae_lambda
        )
        # The floor keeps a rollout without rewards from blowing the critic's noise up.
        deviation = advantages[steps].std(correction=0) + 0.01 * self.critic.scale
        clone = self.sampling(lambda *_: head(features))(observations, past_actions)
        whole = Minibatch(
            observations,
            past_actions,
            rollout.actions,
            old_probabilities=rollout.probabilities,
            advantages=(advantages - advantages[steps].mean()) / deviation,
            value_targets=advantages + values,
            ram=rollout.ram,
            clone_features=features,
            clone_probabilities=clone * any(weights.any() for weights in head.parameters()),
            decay=torch.full_like(values, decay),
        )
        passes = [torch.randperm(len(steps)) for _ in range(math.ceil(count * size / len(steps)))]
        order = steps[torch.cat(passes)[: count * size]].view(count, size)
        return (whole.take(some) for some in order)

    def update_loss(self, batch: Minibatch, human: Batch | None, progress: float) -> LossOutput:
        """PPO's loss. `human` is a batch of demonstrations if `reads_demonstrations`, else None."""
        self.eval()  # no dropout, jitter or batch statistics, so that the ratios start at 1
        errors = self.critic(batch.ram, batch.clone_features) - batch.value_targets
        config, terms = self.config, {"value": errors.square() / 2}
        metrics = {"value": batch.value_targets}
        if self.discriminator and human:
            terms |= self._discriminator_losses(self.discriminator, batch, human)
        if self.phase(progress):
            policy = self.players()["pi"](batch.observations, batch.past_actions)
            ratios = losses.probability_ratios(policy, batch.actions, batch.old_probabilities)
            entropy = losses.entropy_of(policy)
            from_clone = losses.kl_divergence(batch.clone_probabilities, policy)
            terms["policy"] = losses.clipped_surrogate(ratios, batch.advantages, config.clip)
            terms["entropy"] = -config.entropy * entropy
            terms["kl"] = config.kl * batch.decay * from_clone
            if config.cloning and human:
                terms["cloning"] = config.cloning * batch.decay * self.loss(human, 0).per_sample
            clipped = (ratios - 1).abs() > config.clip
            metrics |= {"entropy": entropy, "kl_from_clone": from_clone, "clipped": clipped}
        return summed(terms, metrics=metrics)

    def phase(self, progress: float) -> int:
        """0 during the warm-up, in which the policy is fixed, and 1 after it."""
        return int(progress >= self.config.warmup)

    @property
    def reads_demonstrations(self) -> bool:
        return bool(self.config.cloning or self.discriminator)

    def acting_network(self) -> nn.Module:
        return nn.Sequential(self.encoder, self.head)

    def parameter_groups(self) -> Sequence[tuple[Iterable[nn.Parameter], float]]:
        # A low temperature magnifies every change of the logits.
        policy = [*self.acting_network().parameters()]
        helpers = [*self.critic.parameters()]
        helpers += self.discriminator.parameters() if self.discriminator else []
        return [(policy, min(1.0, self.config.temperature)), (helpers, HEAD_RATE)]

    def _discriminator_losses(
        self, judge: Discriminator, batch: Minibatch, human: Batch
    ) -> dict[str, Tensor]:
        if judge.playfield:
            judge.playfield.watch(human.observations)
        features, form = judge.features(human.observations), self.config.imitation_reward
        # Under --hold-fire, add FIRE to the human's actions, or it alone would tell them apart.
        firing = self._joystick.firing.argmax(1)
        real = judge.inputs(
            features, firing[human.labels] if self.config.hold_fire else human.labels
        )
        with torch.no_grad():
            fake = judge.inputs(judge.features(batch.observations), batch.actions)
        blends = torch.lerp(real, fake, torch.rand_like(real[:, :1])).requires_grad_()
        return {
            "discriminator": losses.discriminator_loss(judge(real), judge(fake), form),
            "penalty": losses.gradient_penalty(judge(blends), blends),
            "features": cross_entropy(judge.cloning_head(features), human.labels),
        }

    def _imitation_rewards(self, observations: Tensor, actions: Tensor) -> Tensor | float:
        if not (judge := self.discriminator):
            return 0.0
        logits = judge(judge.inputs(_in_chunks(judge.features, observations), actions))
        rewards = losses.imitation_reward(logits, self.config.imitation_reward)
        return self.config.imitation_weight * rewards

    def _policy_heads(self) -> list[nn.Linear]:
        return [self.head, *([self.discriminator.cloning_head] if self.discriminator else [])]

    def _ignored(self) -> Iterator[tuple[str, str]]:
        if not self.config.pretrain:
            yield "mirror flip random_shift", "PPO learns from the very steps that it played"
        if not (self.config.pretrain or self.reads_demonstrations):
            yield "sampler workers action_delay", "the demonstrations only give starts"


def _in_chunks(encoder: Callable[[Tensor], Tensor], observations: Tensor) -> Tensor:
    return torch.cat([encoder(some) for some in observations.split(CHUNK)])
