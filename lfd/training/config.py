"""The loop's settings, and how all of a run's settings are gathered."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

from lfd.agents import is_built_in
from lfd.agents.base import Agent, AgentConfig
from lfd.agents.online import OnPolicy, OnPolicyConfig
from lfd.agents.parts.steering import SteeringConfig
from lfd.agents.parts.windows import WindowConfig
from lfd.common.errors import LfdError
from lfd.common.settings import Count, NonNegative, Range, Share, build, check_names
from lfd.data.config import DataConfig
from lfd.store import splits
from lfd.store.dataset import Dataset
from lfd.store.splits import Span
from lfd.training import presets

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

    steps: Annotated[int | None, Range(1)] = None
    """The budget in gradient steps; by default it follows from the size of the data."""
    minutes: Annotated[float | None, Range(1e-4)] = None
    """The budget by the wall clock."""
    preset: Literal["default", "paper"] = "default"
    """`paper` gives the agent the form of its paper, or of the original code, on grey frames."""
    init: str | None = None
    """A run to start from: its network, and its observation and play settings. Parts that do not
    fit start afresh."""
    seed: Annotated[int, Range(0, 2**32 - 1)] = 0
    """The seed of the first weights, the sampler and the augmentation."""
    batch_size: Annotated[int, Range(1, 2**16)] = 256
    """Samples in a step, for each of the --members."""
    optimizer: Literal["adam", "muon"] = "muon"
    """`muon` trains the encoders' matrices by Muon, which gets further in few steps."""
    learning_rate: NonNegative = 0.005
    """The optimiser's step size; under a schedule, its peak."""
    schedule: Literal["constant", "cosine"] = "cosine"
    """How the learning rate moves: `cosine` rises over 5% of the budget, then falls to 0."""
    weight_decay: NonNegative = 0.1
    """Weight decay, decoupled from the gradient as in AdamW."""
    random_shift: Annotated[int, Range(0, 42)] = 4
    """Move each picture by up to this many pixels."""
    mirror: bool = True
    """Mirror half of the sprites, with the actions, along an axis that the joystick moves."""
    flip: bool = False
    """With --mirror, where the avatar moves both ways: also turn half of them upside down. That
    doubles a critic's data, but misleads where there is gravity. Agents that steer have it on."""
    detours: Annotated[int, Range(0, 20_000)] = 0
    """For `bc`: leave the recordings by chance at this many moments, and learn the way back.
    Each takes up to 84 online frames, at a frame skip of 4."""
    sampler: Literal["uniform", "weighted", "prioritized"] = "uniform"
    """How batches are drawn."""
    weigh_by: tuple[str, ...] = ("actions",)
    """For `weighted`, any of: actions, score, return, success, early, recency, FILE:COLUMN."""
    priority_alpha: NonNegative = 0.6
    """For `prioritized`: the exponent of the priorities."""
    priority_beta: Share = 0.4
    """For `prioritized`: the first exponent of the importance weights, which rises to 1."""
    priority_epsilon: Annotated[float, Range(1e-12)] = 1e-6
    """For `prioritized`: added to each priority."""
    evaluations: Annotated[int, Range(0, 10**4)] = 0
    """Check the score this many times, evenly over the budget. Their time is not counted in it."""
    evaluation_episodes: Annotated[int, Range(1, 10**4)] = 8
    """Games in each score check."""
    evaluation_frames: Count = 18_000
    """Cut a score check's game short after this many frames, or a quarter of it without reward."""
    keep: Literal["last", "best", "score"] = "last"
    """The weights that play: the last, those of the lowest held-out loss, or those of the highest
    score check, of which there are then 10 by default. Their frames count as online frames."""
    snapshots: bool = False
    """Keep the weights of each score check, or of each tenth of the budget, in RUN/snapshots."""
    online_frames: Annotated[int, Range(0)] = 0
    """Emulator frames that went into choosing these settings. A recipe from `auto` sets it, and
    every table shows it."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1`, ...; `auto` takes a GPU if there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The encoders' precision in training; `auto` takes bfloat16 where the hardware has it."""
    cuda_graph: bool = False
    """On a GPU, record each phase's step once, and replay it. Not yet run on a real GPU."""
    workers: Annotated[int, Range(0, LOOKAHEAD - 1)] = 0
    """Processes that load batches. They change no result."""
    threads: Annotated[int | None, Range(1, 1024)] = None
    """Torch's CPU threads."""
    tensorboard: bool = find_spec("tensorboard") is not None
    """Also log to RUN/tensorboard; on where the extra is installed."""

    def __post_init__(self) -> None:
        if self.steps is not None and self.minutes is not None:
            raise LfdError("--steps and --minutes are both given; choose one budget")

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
        merged = _defaults(agent, layers, dataset)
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
            batch_size = build(TrainConfig, merged).batch_size * _context(agent, merged)
            merged["steps"] = presets.default_steps(training_spans(dataset, merged), batch_size)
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
        on_pixels = settings.data.observation != "sprites"
        if on_pixels and settings.agent.norm == "batch" and settings.training.batch_size < 2:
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


def training_spans(dataset: Dataset, settings: Mapping[str, Any]) -> list[Span]:
    data = build(DataConfig, settings)
    return splits.best(dataset.episodes, data.split(dataset.episodes)[0], data.top_percent)


def _defaults(
    agent: type[Agent], layers: Sequence[Mapping[str, Any]], dataset: Dataset | None
) -> dict[str, Any]:
    """Those that differ from what the fields declare."""
    given = {name: value for layer in layers for name, value in layer.items()}
    paper, built_in = given.get("preset") == "paper", is_built_in(agent)
    observation = given.get("observation", "grey")
    if built_in:
        observation = presets.observation_for(layers, dataset)
    if paper or not built_in or issubclass(agent, OnPolicy):
        defaults = dict(presets.PAPER if built_in else presets.PLAIN)
    else:
        defaults = {} if observation == "sprites" else dict(presets.PIXELS)
        defaults |= presets.WITH_MEMORY if _context(agent, given) > 1 else {}
        if dataset:
            defaults["hold_fire"] = presets.holds_fire(dataset.game)
        if dataset and issubclass(agent.Config, SteeringConfig):
            strength = presets.steering_strength(dataset, training_spans(dataset, given))
            flip = strength > 0 and observation == "sprites"
            defaults |= {"steering_strength": strength, "flip": flip}
    if observation == "sprites":
        defaults["history"] = DataConfig.history  # a sprite tells its own move
    return {
        **defaults,
        "observation": observation,
        **agent.defaults,
        **(agent.paper if paper else {}),
    }


def _context(agent: type[Agent], settings: Mapping[str, Any]) -> int:
    """How many steps a sample teaches: one, unless the agent has a memory."""
    config = build(agent.Config, settings)
    return config.context if isinstance(config, WindowConfig) and config.remembers else 1
