"""How stored steps become samples."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import pandas as pd

from lfd.common.errors import LfdError
from lfd.common.settings import Range, Requires, Share, build, flag
from lfd.data.labels import MAX_WINDOW_FRAMES, parse_rule
from lfd.episode import Observation, Pooling
from lfd.store.dataset import EVERY_FRAME, Rate, common_rate, has_screens
from lfd.store.splits import Span, named, parse_fold, parse_subset, split, subset

PLAIN_DATA: dict[str, Any] = {
    "observation": "grey",
    "history": 4,
    "aligned_steps": False,
    "label_window": 1,
    "success_weight": 1.0,
    "discount": 0.99,
    "reward": "clip",
    "life_cost": 0.0,
    "cache_mb": 1024,
}
"""The field's usual settings, which `--preset paper` and your own code begin with."""


@dataclass(frozen=True)
class DataConfig:
    """How stored steps become samples."""

    frame_skip: Annotated[int | None, Range(1, 64)] = None
    """The emulator frames in an agent's step: 4, unless the dataset fixes another."""
    pooling: Pooling | None = None
    """Take the maximum of two adjacent frames: `max`, unless the dataset fixes another. `max-raw`
    does so before resizing, as Gymnasium's AtariPreprocessing does."""
    history: Annotated[int, Range(1, 64)] = 1
    """The number of frames in an observation's frame stack, one step apart."""
    action_delay: Annotated[int, Range(0, 2**30)] = 0
    """Pair each observation with the action this many frames later, in every loss."""
    aligned_steps: bool = True
    """Where actions change only between steps, as an agent's do, begin samples only there, and take
    each step's action from its last frame, which sticky actions seldom override."""
    label: str = "raw"
    """What policies clone: `raw`; `delayed:N`, the action N frames later; `next:N` or `last:N`, in
    place of NOOP, the next or last other action within N frames. Commas chain them."""
    label_window: Annotated[int, Range(0, MAX_WINDOW_FRAMES)] = 0
    """Policies clone the mean of the labels over this many frames, the nearer counting more, since
    exact timing is mostly noise. With 0, it is the median length of a key press in training."""
    success_weight: Annotated[float, Range(1e-3, 1e3)] = 5.0
    """In cloning, a step that leads to points before any loss counts this many times."""
    discount: Share = 0.98
    """The discount factor γ of each step."""
    reward: Literal["clip", "scale", "log", "relative", "raw"] = "relative"
    """How rewards are transformed: `clip` to ±1; `scale` divides by the mean score; `log` is
    sign(r) ln(1 + |r|); `relative` divides that by its mean size in training; `raw` keeps them."""
    life_terminal: bool = False
    """End returns where a life is lost."""
    life_cost: Annotated[float, Range(-1e9, 1e9)] = 3.0
    """The penalty on each step that loses a life, in episodes that record lives."""
    terminal_bonus: Annotated[float, Range(-1e9, 1e9)] = 0.0
    """The bonus that is added to the reward of each terminal step."""
    fold: Annotated[str, Requires(held_out=None)] = "1/8"
    """K/N holds out every Nth episode, from the Kth; `none` trains on all."""
    held_out: tuple[int, ...] | None = None
    """Hold out the episodes of these numbers, which count from 0, in place of a fold."""
    train_episodes: tuple[int, ...] | None = None
    """Train only on the episodes of these numbers. The held-out ones stay as they were."""
    subset: str = "all"
    """Train only on `best:N`, `worst:N` or `random:N` of the training episodes, and on all
    corrections. The held-out ones stay as they were."""
    subset_seed: Annotated[int, Range(0, 2**32 - 1)] = 0
    """The seed of `random:N`; in training, --seed by default. A larger N adds to a smaller."""
    top_percent: Annotated[float, Range(1e-6, 100)] = 100.0
    """Train on this percentage of the episodes, the best by score."""
    include_agent_steps: bool = False
    """Also learn from the steps that an agent played in a shared recording."""
    cache_mb: Annotated[int, Range(0, 2**30)] = 256
    """The megabytes of memory for decompressed observations."""
    observation: Observation = "sprites"
    """What the agent sees. `sprites` and `color` need full screens, and `ram`, the console's 128
    bytes, needs a replay. Scores from RAM are marked, and shown apart."""

    def __post_init__(self) -> None:
        parse_fold(self.fold)
        parse_subset(self.subset)
        parse_rule(self.label)
        if self.observation == "ram" and self.pooling not in (None, "none"):
            raise LfdError("--observation ram has no frames to pool; leave out --pooling")

    @classmethod
    def plain(cls, settings: Mapping[str, Any]) -> "DataConfig":
        """From those of `settings` that are its fields, and `PLAIN_DATA`."""
        sprites = {"history": cls.history} if settings.get("observation") == "sprites" else {}
        return build(cls, {**PLAIN_DATA, **sprites, **settings})

    def split(self, episodes: pd.DataFrame) -> tuple[list[Span], list[Span]]:
        """The training and the held-out spans."""
        return split(episodes, self.fold, self.held_out)

    def candidates(self, episodes: pd.DataFrame, spans: list[Span] | None = None) -> list[Span]:
        """Those of `spans`, by default the training split, that are chosen without their scores."""
        spans = self.split(episodes)[0] if spans is None else spans
        if self.train_episodes is not None:
            spans = named(episodes, spans, self.train_episodes)
        drawn = self.subset.startswith("random:")
        return subset(episodes, spans, self.subset, self.subset_seed) if drawn else spans

    def training(self, episodes: pd.DataFrame, spans: list[Span] | None = None) -> list[Span]:
        """Those of `spans`, by default the training split, that are trained on."""
        spans = subset(episodes, self.candidates(episodes, spans), self.subset, self.subset_seed)
        count = math.ceil(
            sum(~episodes["correction"][[s.episode for s in spans]]) * self.top_percent / 100
        )
        return subset(episodes, spans, f"best:{count}") if count else spans

    def rate(self, episodes: pd.DataFrame, path: object) -> Rate:
        """The frame skip and pooling. Episodes stored at a coarser rate leave no choice."""
        if self.observation == "sprites" and self.pooling == "max-raw":
            raise LfdError("--pooling max-raw is for frames; leave out --observation sprites")
        if self.observation == "ram" and (lacking := int((~episodes["replayable"]).sum())):
            raise LfdError(
                f"{path}: --observation {self.observation} is made by replay, and {lacking} of "
                f"its {len(episodes)} episodes do not replay exactly; use grey, or recordings "
                "that replay"
            )
        if self.observation != "grey" and (lacking := int((~has_screens(episodes)).sum())):
            raise LfdError(
                f"{path}: --observation {self.observation} needs full screens, and {lacking} of "
                f"its {len(episodes)} episodes neither store them nor replay; use grey, or "
                "preprocess a dump that has them"
            )
        if (stored := common_rate(episodes)) is None:
            raise LfdError(
                f"{path}: its episodes differ in frame skip or pooling, so no one agent can see "
                "them alike; preprocess them into separate datasets"
            )
        if stored == EVERY_FRAME and self.pooling == "max-raw" and not episodes["replayable"].all():
            raise LfdError(
                f"{path}: max-raw needs a replay, and not every episode replays; use max"
            )
        skip = stored[0] if stored[0] > 1 else self.frame_skip or 4
        pooling = stored[1] if stored != EVERY_FRAME else self.pooling or "max"
        pooling = "none" if self.observation == "ram" else pooling
        for name, fixed in {"frame_skip": skip, "pooling": pooling}.items():
            if getattr(self, name) not in (None, fixed):
                raise LfdError(
                    f"{path}: its frames were stored with {flag(name)} {fixed}, "
                    f"not {getattr(self, name)}; leave the flag out"
                )
        return skip, pooling
