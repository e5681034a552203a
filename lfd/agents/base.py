"""The contract between an agent and the rest of lfd."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import AfterValidator
from torch import Tensor, nn

from lfd.agents.players import Joystick, Player, PlaySettings, RecurrentPlayer, StandardPlayer
from lfd.batch import Batch, DataStats, Needs, ReturnKind
from lfd.common import own_code
from lfd.common.errors import LfdError, log
from lfd.common.settings import NonNegative, Range, Requires, Share, field_names
from lfd.episode import Auxiliary
from lfd.nets import constant
from lfd.nets.auxiliary import AuxiliaryHeads
from lfd.nets.bodies import BODIES, Norm
from lfd.nets.encoders import Encoder, Ensemble, OwnEncoder, PixelEncoder
from lfd.nets.sprites import SpriteEncoder


def _own_encoder(name: str) -> str:
    if not (own_code.is_named(name) or own_code.is_pinned(name)):
        raise ValueError("FILE.py:CLASS")
    return name


EncoderName = (
    Literal["nature", "impala", "local", "strips", "pyramid", "fovea", "tiny"]
    | Annotated[str, AfterValidator(_own_encoder)]
)
ON_PIXELS = Requires(observation=("grey", "color"))
NO_SPRITES = Requires(observation=("grey", "color", "ram"))
NO_REWARDS = "discount reward life_terminal life_cost terminal_bonus", "this agent learns no values"


@dataclass(frozen=True, kw_only=True)
class AgentConfig(PlaySettings):
    """Settings that every agent has, with the defaults of an agent of your own."""

    encoder: Annotated[EncoderName, ON_PIXELS] = "nature"
    """The network for pixels; naming one implies --observation grey. `local`, `strips`,
    `pyramid` and `fovea` are small, for few recordings. `fovea` centres on the avatar.
    FILE.py:CLASS is a network of your own, which can also take another --observation."""
    members: Annotated[int, Range(1, 64)] = 1
    """The size of each encoder's ensemble. Every member learns from batches of its own."""
    norm: Annotated[Norm, NO_SPRITES] = "none"
    """The normalisation layers of the network for pixels or RAM."""
    frame_differences: Annotated[bool, NO_SPRITES] = False
    """Feed the newest frame and the differences between frames, so that motion stands out."""
    features: Annotated[int | None, Range(1, 2**14)] = None
    """The width of each encoder's output; None leaves it to the agent (mostly 512)."""
    auxiliary: tuple[Auxiliary, ...] = ()
    """Also train the encoder to predict any of: the bytes of `ram`, the steps to the next `point`
    or lost `life`, and the demonstrator's `gaze`. They are never inputs in play."""
    auxiliary_weight: Annotated[NonNegative, Requires(auxiliary=True)] = 0.5
    """The weight of each --auxiliary loss."""

    def __post_init__(self) -> None:
        if len(set(self.auxiliary)) < len(self.auxiliary):
            raise LfdError(f"--auxiliary is {' '.join(self.auxiliary)}; name each label once")


@dataclass(frozen=True, kw_only=True)
class RecipeConfig(AgentConfig):
    """The built-in agents share these defaults, so that they differ only in their method."""

    members: Annotated[int, Range(1, 64)] = 5
    features: Annotated[int | None, Range(1, 2**14)] = 128
    temperature: Annotated[float, Range(1e-3)] = 0.25
    prior_correction: Share = 0.4
    stall_steps: Annotated[int, Range(0, 2**12)] = 64
    encoder: Annotated[EncoderName, ON_PIXELS] = "strips"
    norm: Annotated[Norm, NO_SPRITES] = "batch"
    frame_differences: Annotated[bool, NO_SPRITES] = True


@dataclass(frozen=True, kw_only=True)
class DropoutConfig(RecipeConfig):
    input_dropout: Annotated[float, Range(0, 0.99), NO_SPRITES] = 0.0
    """The share of pixels dropped in training."""
    dropout: Annotated[float, Range(0, 0.99)] = 0.0
    """The share of the encoder's hidden activations dropped in training."""


@dataclass(frozen=True)
class LossOutput:
    per_sample: Tensor
    """[B]. The loop applies importance weights, and averages."""
    priorities: Tensor | None = None
    """[B], such as TD errors. By default the prioritized sampler uses `per_sample`."""
    predictions: Tensor | None = None
    """[B]: the action that the agent would expect of the demonstrator, for accuracy."""
    metrics: Mapping[str, Tensor] = field(default_factory=dict)
    """Scalars or [B]; their means are logged."""


def summed(
    losses: Mapping[str, Tensor],
    *,
    priorities: Tensor | None = None,
    scores: Tensor | None = None,
    metrics: Mapping[str, Tensor] | None = None,
) -> LossOutput:
    """Add up named terms, and log each. The argmax of `scores` [B, A] is the predicted action."""
    return LossOutput(
        reduce(torch.add, losses.values()),
        priorities=priorities,
        predictions=None if scores is None else scores.argmax(-1),
        metrics={**{f"{name}_loss": loss for name, loss in losses.items()}, **(metrics or {})},
    )


@dataclass(frozen=True)
class Value:
    """A prediction of a return, which validation compares with the held-out episodes'."""

    mean: Tensor
    """[B]."""
    kind: ReturnKind = "discounted"
    atoms: Tensor | None = None
    """[N], rising, where the whole distribution is predicted."""
    probabilities: Tensor | None = None
    """[B, N]."""


Players = Mapping[str, Player]
Values = Mapping[str, Value]


class Agent(nn.Module):
    """Networks, a loss and players. Keep all state in parameters and buffers: those are saved."""

    Config: ClassVar[type[AgentConfig]] = AgentConfig
    defaults: ClassVar[Mapping[str, Any]] = {}
    """This agent's own defaults for the settings of the data and of the training."""
    paper: ClassVar[Mapping[str, Any]] = {}
    """What `--preset paper` changes, to give the form of the paper or of the original code."""
    _on_pixels: ClassVar[Mapping[str, Any]] = {}
    """What a built-in agent changes where it does not see sprites."""
    _auxiliary: AuxiliaryHeads
    """Exists only under --auxiliary."""

    def __init__(self, config: AgentConfig, stats: DataStats) -> None:
        super().__init__()
        self.config, self.stats = config, stats
        self._returns_checked = False
        self._joystick = Joystick(stats.action_axes)
        self._frequencies = constant(torch.tensor(stats.label_frequencies))

    def loss(self, batch: Batch, progress: float) -> LossOutput:
        """`progress` runs from 0 to 1 over the budget, be it steps or minutes."""
        raise NotImplementedError

    def players(self) -> Players:
        """The first is the default."""
        raise NotImplementedError

    def phase(self, progress: float) -> int:
        """The stage of training. Within one phase, the loss runs the same operations each step."""
        return 0

    def needs(self, progress: float) -> Needs:
        return Needs()

    def after_update(self, step: int, progress: float) -> None:
        """Copy targets and change phases. `step` and `progress` include the update just made."""

    def calibrate(self, batches: Iterable[Batch]) -> Mapping[str, float]:
        """Fit what only the players use to training batches without `ahead`. Returns metrics."""
        return {}

    def parameter_groups(self) -> Sequence[tuple[Iterable[nn.Parameter], float]]:
        """Parameters, each group with its multiple of the learning rate."""
        return [(self.parameters(), 1.0)]

    def values(self, observations: Tensor, past_actions: Tensor) -> Values:
        """The agent's estimates of these states' returns. The first is the one to show."""
        return {}

    def expand(self, choice: int, past_actions: Sequence[int]) -> Sequence[int]:
        """The actions, a step each, that a player's choice stands for."""
        return [choice]

    def make_encoder(
        self,
        features: int = 512,
        input_dropout: float = 0.0,
        dropout: float = 0.0,
        own_motion: bool = False,
    ) -> Encoder:
        """A new encoder, as the settings describe it. The first carries the auxiliary heads.

        Among sprites, only one with `own_motion` sees the avatar move, which suits a critic.
        """
        config, stats, features = self.config, self.stats, self.config.features or features

        def member() -> Encoder:
            if config.encoder not in BODIES:
                return OwnEncoder(
                    own_code.resolve(config.encoder), stats.observation_shape, features
                )
            return PixelEncoder(
                config.encoder,
                stats.history,
                features,
                norm=config.norm,
                differences=config.frame_differences,
                input_dropout=input_dropout,
                dropout=dropout,
                observation=stats.observation,
            )

        encoder: Encoder
        if (model := stats.sprite_model) and config.encoder in BODIES:
            encoder = SpriteEncoder(
                model, stats.history, features, dropout, own_motion, config.members
            )
        else:
            members = [member() for _ in range(config.members)]
            encoder = Ensemble(members) if len(members) > 1 else members[0]
        if self.config.auxiliary and not hasattr(self, "_auxiliary"):
            self._auxiliary = AuxiliaryHeads(encoder, self.config.auxiliary)
        return encoder

    def sampling(self, logits: Player, *settings: str) -> StandardPlayer:
        """A player that samples the softmax of `logits(observations, past_actions)`.

        `settings` names any further play settings that `logits` reads.
        """

        def play(observations: Tensor, past_actions: Tensor) -> Tensor:
            scores = logits(observations, past_actions)
            return self._joystick.sampling(scores, past_actions, self.config, self._frequencies)

        return self._player(play, "temperature", "prior_correction", "stall_steps", *settings)

    def greedy(self, scores: Player, *settings: str) -> StandardPlayer:
        """An ε-greedy player of `scores(observations, past_actions)`; -inf forbids a choice."""
        return self._player(
            lambda *state: self._joystick.greedy(scores(*state), self.config), "epsilon", *settings
        )

    def _player(self, play: Player, *settings: str) -> StandardPlayer:
        names = {*settings, *["hold_fire"] * self._joystick.can_fire}
        if type(self).expand is not Agent.expand:  # it chooses among options
            names -= {"prior_correction", "stall_steps", "hold_fire"}
        return StandardPlayer(play, frozenset(names))

    def _play_settings(self, player: str) -> frozenset[str]:
        """The play settings that affect a player. A user's own agent may read any."""
        own = self.players()[player]
        own = own.act if isinstance(own, RecurrentPlayer) else own
        built_in = type(self).__module__.startswith("lfd.agents.")
        if built_in and isinstance(own, StandardPlayer):
            return own.settings
        return frozenset(field_names(PlaySettings))

    def state_dict(self, *args: Any, **options: Any) -> Any:
        """`torch.compile` renames a part's weights. These names are the same with and without."""
        state = super().state_dict(*args, **options)
        for name in [name for name in state if "_orig_mod." in name]:
            state[name.replace("_orig_mod.", "")] = state.pop(name)
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        own = {name.replace("_orig_mod.", ""): name for name in super().state_dict()}
        state = {own.get(name.replace("_orig_mod.", ""), name): x for name, x in state_dict.items()}
        return super().load_state_dict(state, *args, **options)

    def _policy_heads(self) -> list[nn.Linear]:
        """The layers from features to action logits. --init reads the first, and sets them all."""
        return []

    def _ignored(self) -> Iterator[tuple[str, str]]:
        """The shared settings that this agent has no use for, and why."""
        yield from ()

    def _unknown_returns(self, batch: Batch, *kinds: ReturnKind) -> dict[str, Tensor]:
        """Metrics of the samples that `batch.known` masks. The first call warns if it is all."""
        for kind in () if self._returns_checked else kinds:
            # Any other range proves that some returns are known.
            if self.stats.return_ranges[kind] == (0, 0) and not batch.known[kind].any():
                log.warning(
                    "the recordings stop too soon to tell their %s returns, so the losses on "
                    "those are 0; add games that are played to the end",
                    kind,
                )
        self._returns_checked = True
        return {f"unknown_{kind}_returns": ~batch.known[kind] for kind in kinds}

    def _remembered(self) -> int:
        """How many past actions the players are given."""
        return self.needs(1.0).past_actions or self.config.stall_steps
