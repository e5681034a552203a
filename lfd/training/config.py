"""The loop's settings, and how all of a run's settings are gathered."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from lfd.agents import is_built_in
from lfd.agents.base import Agent, AgentConfig
from lfd.agents.online import OnPolicy, OnPolicyConfig
from lfd.agents.parts.steering import SteeringConfig
from lfd.agents.parts.windows import WindowConfig
from lfd.agents.recipe import means_pictures, recipe, steering_strength
from lfd.atari.actions import AXES
from lfd.atari.emulator import allowed_actions
from lfd.data.config import DataConfig
from lfd.errors import LfdError
from lfd.settings import build, check_names, check_range
from lfd.store.dataset import Dataset, has_screens

DEFAULT_SAMPLES, MAX_PASSES = 256_000, 16
"""By default each network learns from so many samples, in at least one pass over the data."""
ONLINE_MINUTES = 5.0
LOG_STEPS = 50
LOOKAHEAD = 16
"""How many steps ahead batches are drawn, whatever the number of workers."""
DEFAULT_CHECKS = 10
FRAMES_AN_OFFLINE_STEP = 200
"""Sets the offline phase of an agent that is given frames alone, and no run to start from."""
BUDGETS = ("steps", "minutes", "frames")
MACHINE_SETTINGS = {
    *("device", "precision", "cuda_graph"),
    *("workers", "threads", "cache_mb", "tensorboard"),
}
FREE_ON_RESUME = {*BUDGETS, *MACHINE_SETTINGS, "evaluations", "snapshots"}


@dataclass(frozen=True)
class TrainConfig:
    """The budget, the optimiser and the sampler."""

    steps: int | None = None
    """The budget in gradient steps; by default it follows from the size of the data."""
    minutes: float | None = None
    """The budget by the wall clock."""
    init: str | None = None
    """A run to start from: its network, and its observation and play settings. Parts that do not
    fit start afresh."""
    seed: int = 0
    """The seed of the first weights, the sampler and the augmentation."""
    batch_size: int = 32
    """Samples in a step, for each of the --members."""
    optimizer: Literal["adam", "muon"] = "adam"
    """`muon` trains the encoders' matrices by Muon, which gets further in few steps."""
    learning_rate: float = 2.5e-4
    """The optimiser's step size; under a schedule, its peak."""
    schedule: Literal["constant", "cosine"] = "constant"
    """How the learning rate moves: `cosine` rises over 5% of the budget, then falls to 0."""
    weight_decay: float = 0.0
    """Weight decay, decoupled from the gradient as in AdamW."""
    random_shift: int = 0
    """Move each picture by up to this many pixels."""
    mirror: bool = False
    """Mirror half of the sprites, with the actions, along an axis that the joystick moves."""
    flip: bool = False
    """With --mirror, where the avatar moves both ways: also turn half of them upside down. That
    doubles a critic's data, but misleads where there is gravity. Agents that steer have it on."""
    detours: int = 0
    """For `bc`: leave the recordings by chance at this many moments, and learn the way back.
    Each takes up to 84 online frames, at a frame skip of 4."""
    sampler: Literal["uniform", "weighted", "prioritized"] = "uniform"
    """How batches are drawn."""
    weigh_by: tuple[str, ...] = ("actions",)
    """For `weighted`, any of: actions, score, return, success, early, recency, FILE:COLUMN."""
    priority_alpha: float = 0.6
    """For `prioritized`: the exponent of the priorities."""
    priority_beta: float = 0.4
    """For `prioritized`: the first exponent of the importance weights, which rises to 1."""
    priority_epsilon: float = 1e-6
    """For `prioritized`: added to each priority."""
    evaluations: int = 0
    """Check the score this many times, evenly over the budget. Their time is not counted in it."""
    evaluation_episodes: int = 8
    """Games in each score check."""
    evaluation_frames: int = 18_000
    """Cut a score check's game short after this many frames, or a quarter of it without reward."""
    keep: Literal["last", "best", "score"] = "last"
    """The weights that play: the last, those of the lowest held-out loss, or those of the highest
    score check, of which there are then 10 by default. Their frames count as online frames."""
    snapshots: bool = False
    """Keep the weights of each score check, or of each tenth of the budget, in RUN/snapshots."""
    online_frames: int = 0
    """Emulator frames that went into choosing these settings. A recipe from `auto` sets it, and
    every table shows it."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1`, ...; `auto` takes a GPU if there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The encoders' precision in training; `auto` takes bfloat16 where the hardware has it."""
    cuda_graph: bool = False
    """On a GPU, record each phase's step once, and replay it. Not yet run on a real GPU."""
    workers: int = 0
    """Processes that load batches. They change no result."""
    threads: int | None = None
    """Torch's CPU threads."""
    tensorboard: bool = find_spec("tensorboard") is not None
    """Also log to RUN/tensorboard; on where the extra is installed."""

    def __post_init__(self) -> None:
        if self.steps is not None and self.minutes is not None:
            raise LfdError("--steps and --minutes are both given; choose one budget")
        check_range(self, "steps evaluation_frames", 1)
        check_range(self, "evaluations", 0, 10**4)
        check_range(self, "evaluation_episodes", 1, 10**4)
        check_range(self, "detours", 0, 20_000)
        check_range(self, "batch_size", 1, 2**16)
        check_range(self, "threads", 1, 1024)
        check_range(self, "minutes", 1e-4)
        check_range(self, "seed", 0, 2**32 - 1)
        check_range(self, "learning_rate weight_decay priority_alpha online_frames", 0)
        check_range(self, "priority_epsilon", 1e-12)
        check_range(self, "priority_beta", 0, 1)
        check_range(self, "random_shift", 0, 42)
        check_range(self, "workers", 0, LOOKAHEAD - 1)

    @property
    def checks(self) -> int:
        """How many score checks there are."""
        return self.evaluations or DEFAULT_CHECKS * (self.keep == "score")

    def spent(self, steps: int, seconds: float) -> float:
        """The share of the budget that these use, up to 1."""
        if self.steps is not None:
            return min(1.0, steps / self.steps)
        return min(1.0, seconds / (60 * self.minutes)) if self.minutes else 0.0


@dataclass(frozen=True)
class Settings:
    """All of a run's settings. Flags, TOML files and `config.json` hold them side by side."""

    agent: AgentConfig
    data: DataConfig
    training: TrainConfig

    @classmethod
    def gather(
        cls, agent: type[Agent], *layers: Mapping[str, Any], dataset: Dataset | None = None
    ) -> "Settings":
        """Shared defaults, the recipe for `dataset`, the agent's defaults, then each of `layers`.

        Without a dataset, they are those for full screens, and the budget may be missing.
        """
        merged = _recipe(agent, layers, dataset) | dict(agent.defaults)
        observation = merged.get("observation")
        # An agent that first learns offline spends its frames after its steps or minutes.
        together = BUDGETS if issubclass(agent, OnPolicy) else ("steps", "minutes")
        for layer in layers:
            check_names(layer, agent.Config, DataConfig, TrainConfig)
            budget = {name: layer.get(name) for name in together}
            merged |= {name: value for name, value in layer.items() if name not in budget}
            if any(value is not None for value in budget.values()):
                merged |= budget
        if observation:  # a pixel setting may have overruled a weaker layer's
            merged["observation"] = observation
        no_budget = all(merged.get(name) is None for name in BUDGETS)
        if no_budget and issubclass(agent, OnPolicy):
            merged["minutes"] = ONLINE_MINUTES
        elif no_budget and dataset:
            merged["steps"] = _default_steps(agent, merged, dataset)
        elif not no_budget and all(merged.get(name) is None for name in (*together, "init")):
            frames = build(agent.Config, merged).frames  # type: ignore[attr-defined]
            merged["steps"] = max(1, frames // FRAMES_AN_OFFLINE_STEP)
        if isinstance(merged.get("init"), str | Path):
            merged["init"] = str(Path(merged["init"]).resolve())
        settings = cls(
            build(agent.Config, merged), build(DataConfig, merged), build(TrainConfig, merged)
        )
        if settings.training.mirror and issubclass(agent, OnPolicy):
            raise LfdError("--mirror would change the very steps that were played; leave it out")
        if settings.agent.norm == "batch" and settings.training.batch_size < 2:
            raise LfdError(
                "--norm batch needs a --batch-size of 2 or more; raise it, or add --norm none"
            )
        return settings

    @property
    def plays(self) -> bool:
        """Whether the agent learns from its own games."""
        return isinstance(self.agent, OnPolicyConfig) or bool(getattr(self.agent, "frames", None))

    def flat(self) -> dict[str, Any]:
        return asdict(self.agent) | asdict(self.data) | asdict(self.training)


def observation_for(layers: Sequence[Mapping[str, Any]], dataset: Dataset | None) -> str:
    """What a built-in agent sees: what the strongest layer says or implies, or else sprites."""
    said = [layer["observation"] for layer in layers if "observation" in layer]
    for layer in reversed(layers):
        if "observation" in layer:
            break
        if means_pictures(layer):
            return said[-1] if said and said[-1] != "sprites" else "grey"
    if said:
        return said[-1]
    return "sprites" if dataset is None or has_screens(dataset.episodes).all() else "grey"


def _recipe(
    agent: type[Agent], layers: Sequence[Mapping[str, Any]], dataset: Dataset | None
) -> dict[str, Any]:
    given = {name: value for layer in layers for name, value in layer.items()}
    built_in = is_built_in(agent)
    observation = observation_for(layers, dataset) if built_in else given.get("observation")
    for_data: dict[str, Any] = {"observation": observation} if built_in else {}
    if observation == "sprites":
        for_data["history"] = 1  # a sprite tells its own move
    if not built_in or issubclass(agent, OnPolicy):
        return for_data
    axes = [AXES[action] for action in allowed_actions(dataset.game)] if dataset else []
    if dataset and issubclass(agent.Config, SteeringConfig):
        strength = strength_for(dataset, given)
        for_data |= {
            "steering_strength": strength,
            "flip": strength > 0 and observation == "sprites",
        }
    return recipe(str(observation), _context(agent, given) > 1, axes) | for_data


def strength_for(dataset: Dataset, settings: Mapping[str, Any]) -> float:
    """The steering strength that the training episodes support."""
    split = {name: settings[name] for name in ("fold", "held_out") if name in settings}
    spans = build(DataConfig, split).split(dataset.episodes)[0]
    steps = (dataset.steps(span.episode)[span.start : span.stop] for span in spans)
    counts = [(int(rows["frames"].sum()), int(rows["reward"].ne(0).sum())) for rows in steps]
    return steering_strength(*map(sum, zip(*counts, strict=True)))


def _context(agent: type[Agent], settings: Mapping[str, Any]) -> int:
    """How many steps a sample teaches: one, unless the agent has a memory."""
    config = build(agent.Config, settings)
    return config.context if isinstance(config, WindowConfig) and config.remembers else 1


def _default_steps(agent: type[Agent], settings: Mapping[str, Any], dataset: Dataset) -> int:
    size = sum(s.stop - s.start for s in build(DataConfig, settings).split(dataset.episodes)[0])
    samples = max(size, min(DEFAULT_SAMPLES, MAX_PASSES * size))
    return -(-samples // (build(TrainConfig, settings).batch_size * _context(agent, settings)))
