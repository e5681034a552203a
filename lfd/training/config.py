"""The loop's settings, and how all of a run's settings are gathered."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

from lfd.agents import agent_class, is_built_in
from lfd.agents.base import ON_PIXELS, Agent, AgentConfig
from lfd.agents.parts.memory import WindowConfig
from lfd.agents.parts.steering import SteeringConfig
from lfd.agents.ppo import PpoConfig
from lfd.common import own_code
from lfd.common.errors import LfdError
from lfd.common.settings import (
    Count,
    NonNegative,
    Range,
    Requires,
    Share,
    build,
    check_names,
    check_types,
)
from lfd.data.config import DataConfig
from lfd.play.protocol import MAX_EPISODES, MAX_SEED
from lfd.store.dataset import Dataset
from lfd.store.splits import Span
from lfd.training import presets

ONLINE_MINUTES = 5.0
"""The budget of `ppo`, if it is given none."""
LOG_STEPS = 50
PREFETCH = 16
"""How many steps ahead batches are drawn, whatever the number of workers."""
DEFAULT_CHECKS = 10
BUDGETS = ("steps", "minutes", "frames", "online_minutes")
MACHINE_SETTINGS = {
    *("device", "precision", "cuda_graph"),
    *("workers", "threads", "cache_mb", "tensorboard"),
}
FREE_ON_RESUME = {*BUDGETS, *MACHINE_SETTINGS, "evaluations", "snapshots"}
PRIORITIZED = Requires(sampler="prioritized")


@dataclass(frozen=True)
class TrainConfig:
    """The budget, the optimiser and the sampler."""

    steps: Annotated[int | None, Range(1)] = None
    """The budget in gradient steps; by default it follows from the size of the data."""
    minutes: Annotated[float | None, Range(1e-4)] = None
    """The budget by the wall clock, in place of --steps."""
    preset: Literal["default", "paper"] = "default"
    """`paper` gives the agent the form of its paper, or of the original code, on grey frames."""
    init: str | None = None
    """A run to start from: its network, and its observation and play settings. Parts that do not
    fit start afresh."""
    seed: Annotated[int, Range(0, 2**32 - 1)] = 0
    """The seed of the initial weights, the sampler and the augmentation."""
    batch_size: Annotated[int, Range(1, 2**16)] = 256
    """The number of samples in a gradient step, for each of the --members."""
    optimizer: Literal["adam", "muon"] = "muon"
    """`muon` trains the encoders' matrices by Muon, which gets further in few steps."""
    learning_rate: NonNegative = 0.005
    """The optimiser's step size; under a schedule, its peak."""
    schedule: Literal["constant", "cosine"] = "cosine"
    """How the learning rate moves: `cosine` rises over 5% of the budget, then falls to 0."""
    weight_decay: NonNegative = 0.1
    """Weight decay, decoupled from the gradient as in AdamW."""
    random_shift: Annotated[int, Range(0, 42), ON_PIXELS] = 4
    """Augment each frame stack by a random shift of up to this many pixels."""
    mirror: Annotated[bool, Requires(observation="sprites", auxiliary=None)] = True
    """Augment sprites by mirroring half of the samples, actions included, along a joystick axis."""
    flip: Annotated[bool, Requires(observation="sprites", mirror=True)] = False
    """With --mirror, where the avatar moves both ways: also turn half of them upside down. That
    doubles a critic's data, but misleads where there is gravity. Agents that steer have it on."""
    detours: Annotated[int, Range(0, 20_000)] = 0
    """For `bc`: branch off the recordings with random actions at this many points, and learn to
    recover. Each takes up to 84 online frames, at a frame skip of 4."""
    sampler: Literal["uniform", "weighted", "prioritized"] = "uniform"
    """How batches are drawn: uniformly, by --weigh-by, or by prioritized experience replay."""
    weigh_by: Annotated[tuple[str, ...], Requires(sampler="weighted")] = ("actions",)
    """Draw samples by the product of these weights, which implies --sampler weighted. Any of:
    actions, score, return, success, early, recency, corrections, FILE:COLUMN, FILE.py:FUNCTION."""
    priority_alpha: Annotated[NonNegative, PRIORITIZED] = 0.6
    """For `prioritized`: the exponent of the priorities."""
    priority_beta: Annotated[Share, PRIORITIZED] = 0.4
    """For `prioritized`: the initial exponent of the importance weights, which rises to 1."""
    priority_epsilon: Annotated[float, Range(1e-12), PRIORITIZED] = 1e-6
    """For `prioritized`: a constant that is added to each priority."""
    evaluations: Annotated[int, Range(0, 10**4)] = 0
    """Check the score this many times, evenly over the budget. --minutes excludes their time."""
    evaluation_episodes: Annotated[int, Range(1, 10**4), Requires(evaluations=True)] = 8
    """The number of games in each score check."""
    evaluation_frames: Annotated[Count, Requires(evaluations=True)] = 18_000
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
    """The device to train on, such as `cpu` or `cuda:1`; `auto` takes a GPU if there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """The encoders' precision in training; `auto` takes bfloat16 where the hardware has it."""
    cuda_graph: Annotated[bool, Requires(auxiliary=None)] = True
    """On a GPU, capture the gradient step as a CUDA graph, and replay it. It is off by default for
    an agent of your own, since the loss must run the same operations in every step of a phase."""
    workers: Annotated[int, Range(0, PREFETCH - 1)] = 0
    """How many threads load batches. They change no result."""
    threads: Annotated[int | None, Range(1, 1024)] = None
    """How many cores to use; by default all."""
    tensorboard: bool = find_spec("tensorboard") is not None
    """Also log to RUN/tensorboard; on where the extra is installed."""

    def __post_init__(self) -> None:
        if self.steps is not None and self.minutes is not None:
            raise LfdError("--steps and --minutes are both given; choose one budget")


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
        """The defaults, then each of `layers`. They are merged first, and then checked.

        Without a dataset, the defaults are those for full screens, and the budget may be missing.
        """
        given: dict[str, Any] = {}
        for layer in layers:
            check_names(layer, agent.Config, DataConfig, TrainConfig)
            layer = {k: x for k, x in layer.items() if x is not None or k not in BUDGETS}
            if layer.keys() & {"steps", "minutes"}:  # one replaces the other
                given |= {"steps": None, "minutes": None}
            given |= layer
        if isinstance(given.get("init"), str | Path):
            given["init"] = str(Path(given["init"]).resolve())
        if given.get("keep") == "score" and not given.get("evaluations"):
            given["evaluations"] = DEFAULT_CHECKS
        if given.get("weigh_by"):
            given.setdefault("sampler", "weighted")
        if is_built_in(agent):
            given["observation"] = presets.observation_for(layers, dataset)
        merged = _defaults(agent, given, dataset) | _seeded(given) | given
        settings = cls(*(build(each, merged) for each in (agent.Config, DataConfig, TrainConfig)))  # type: ignore[arg-type]
        small = settings.training.batch_size < 2 and settings.data.observation != "sprites"
        if small and settings.agent.norm == "batch":
            raise LfdError(
                "--norm batch needs a --batch-size of 2 or more; raise it, or add --norm none"
            )
        return settings._with_budget(dataset)

    @property
    def plays(self) -> bool:
        """Whether the agent learns from its own games."""
        return isinstance(self.agent, PpoConfig) or bool(getattr(self.agent, "frames", None))

    @property
    def learns_offline(self) -> bool:
        """Whether --steps or --minutes are spent on the demonstrations."""
        clones = not isinstance(self.agent, PpoConfig) or self.agent.pretrain
        return clones and bool(self.training.steps or self.training.minutes)

    @property
    def samples_per_step(self) -> int:
        """The steps of data in each member's batch. With a memory, a sample is a window of them."""
        remembers = isinstance(self.agent, WindowConfig) and self.agent.remembers
        return self.training.batch_size * (getattr(self.agent, "context", 1) if remembers else 1)

    def flat(self) -> dict[str, Any]:
        return asdict(self.agent) | asdict(self.data) | asdict(self.training)

    def _with_budget(self, dataset: Dataset | None) -> "Settings":
        training, frames = self.training, getattr(self.agent, "frames", None)
        if training.steps or training.minutes or (frames and training.init):
            return self
        if isinstance(self.agent, PpoConfig) and not self.agent.pretrain:
            training = replace(training, minutes=None if frames else ONLINE_MINUTES)
        elif dataset:
            spans = training_spans(dataset, asdict(self.data))
            training = replace(training, steps=presets.default_steps(spans, self.samples_per_step))
        return replace(self, training=training)


def named_agent(name: str) -> tuple[type[Agent], str | None]:
    """The class of a name that the user gave, and its pinned name if it is `FILE.py:CLASS`."""
    if name.endswith(".py"):
        raise LfdError(f"{name}: name a class in it, as in {name}:MyAgent")
    if not own_code.is_named(name):
        return agent_class(name), None
    kind = own_code.resolve(pin := own_code.pin(name))
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise LfdError(f"{name}: is no agent; name a subclass of lfd.Agent")
    if kind.loss is Agent.loss or kind.players is Agent.players:
        raise LfdError(f"{name}: an agent needs the methods `loss` and `players`; define both")
    return kind, pin


def training_spans(dataset: Dataset, settings: Mapping[str, Any]) -> list[Span]:
    names = "fold", "held_out", "train_episodes", "subset", "subset_seed", "top_percent"
    split = {name: settings[name] for name in names if name in settings}
    return build(DataConfig, _seeded(settings) | split).training(dataset.episodes)


def _seeded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each seed draws its own random subset, so that intervals cover the luck of the draw."""
    drawn = str(settings.get("subset")).startswith("random:")
    return {"subset_seed": check_types(TrainConfig, settings).get("seed", 0)} if drawn else {}


def first_seed(purpose: Literal["selection", "score checks", "rollouts"], seed: int) -> int:
    """The first seed of the games that train or choose a run. No evaluation can use these seeds."""
    block = 1 + ("selection", "score checks", "rollouts").index(purpose)
    return (block * (MAX_SEED + 1) + seed) * MAX_EPISODES


def _defaults(
    agent: type[Agent], given: Mapping[str, Any], dataset: Dataset | None
) -> dict[str, Any]:
    """The defaults that differ, for this agent, data and preset, from what the fields declare."""
    sprites, paper = given.get("observation") == "sprites", given.get("preset") == "paper"
    if not is_built_in(agent):
        defaults = presets.PLAIN | dict(agent.defaults)
    elif paper:
        defaults = presets.PAPER | dict(agent.defaults)
    else:
        defaults = {} if sprites else dict(presets.PIXELS)
        if (
            issubclass(agent.Config, WindowConfig)
            and given.get("memory", getattr(agent.Config, "memory", "")) != "none"
        ):
            defaults |= presets.WITH_MEMORY
        if dataset:
            defaults["hold_fire"] = presets.holds_fire(dataset.game)
            strength = presets.steering_strength(dataset, training_spans(dataset, given))
            if issubclass(agent.Config, SteeringConfig):
                defaults |= {"steering_strength": strength, "flip": sprites and strength > 0}
            if sprites and not strength and not issubclass(agent.Config, PpoConfig):
                defaults |= presets.RARE_REWARDS
        defaults |= {**agent.defaults, **({} if sprites else agent._on_pixels)}
    if sprites and "history" not in agent.defaults:
        defaults["history"] = DataConfig.history  # sprites hold their velocities
    if not agent.__module__.startswith("lfd.agents."):
        defaults["cuda_graph"] = False
    return defaults | dict(agent.paper if paper else {})
