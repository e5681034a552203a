"""How stored steps become samples."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from lfd.data.labels import MAX_WINDOW_FRAMES, parse_rule
from lfd.episode import Observation, Pooling
from lfd.errors import LfdError
from lfd.settings import check_range, flag
from lfd.store.dataset import has_screens
from lfd.store.rates import EVERY_FRAME, Rate, common_rate
from lfd.store.splits import Span, parse_fold, split


@dataclass(frozen=True)
class DataConfig:
    """How stored steps become samples."""

    frame_skip: int | None = None
    """Emulator frames to an agent's step: 4, unless the dataset fixes another."""
    pooling: Pooling | None = None
    """Take the maximum of two adjacent frames: `max`, unless the dataset fixes another. `max-raw`
    does so before resizing, as Gymnasium's AtariPreprocessing does."""
    history: int = 4
    """Pictures in an observation, a step apart."""
    action_delay: int = 0
    """Pair each picture with the action this many frames later, for policies and values alike."""
    aligned_steps: bool = False
    """Where keys change only between steps, as an agent's do, begin samples only there, and take
    each step's action from its last frame, which sticky actions seldom reach."""
    label: str = "raw"
    """What policies clone: `raw`; `delayed:N`, the keys N frames later; `next:N` or `last:N`, the
    nearest key within N frames when none is down. Commas chain them."""
    label_window: int = 1
    """Policies clone the mean of the labels over so many frames, the nearer counting more: a key's
    exact frame is mostly noise. With 0, it is the median length of a key press in training."""
    success_weight: float = 1.0
    """In cloning, a step that leads to points before any loss counts so many times."""
    discount: float = 0.99
    """γ, for each step."""
    reward: Literal["clip", "scale", "log", "relative", "raw"] = "clip"
    """A step's reward: clipped to ±1; over the mean score; sign(r) ln(1 + |r|); that, over its mean
    size in training; or as it is."""
    life_terminal: bool = False
    """End returns where a life is lost."""
    life_cost: float = 0.0
    """Taken off the reward of each step that loses a life, in episodes that record lives."""
    terminal_bonus: float = 0.0
    """Added to the reward of each terminal step."""
    fold: str = "1/8"
    """K/N holds out every Nth episode, from the Kth; `none` trains on all."""
    held_out: tuple[int, ...] | None = None
    """Hold out the episodes of these numbers, which count from 0, in place of a fold."""
    top_percent: float = 100.0
    """Train on this share of the episodes, the best by score."""
    include_agent_steps: bool = False
    """Also learn from the steps that an agent played in a shared recording."""
    cache_mb: int = 1024
    """Memory for decompressed observations."""
    observation: Observation = "grey"
    """What the agent sees. `sprites` and `color` need full screens, and `ram`, the console's 128
    bytes, needs a replay. Scores from RAM are marked, and shown apart."""

    def __post_init__(self) -> None:
        check_range(self, "frame_skip history", 1, 64)
        check_range(self, "label_window", 0, MAX_WINDOW_FRAMES)
        check_range(self, "success_weight", 1e-3, 1e3)
        check_range(self, "action_delay cache_mb", 0, 2**30)
        check_range(self, "discount", 0, 1)
        check_range(self, "life_cost terminal_bonus", -1e9, 1e9)
        check_range(self, "top_percent", 1e-6, 100)
        parse_fold(self.fold)
        parse_rule(self.label)
        if self.observation == "ram" and self.pooling not in (None, "none"):
            raise LfdError("--observation ram has no pictures to pool; leave out --pooling")

    def split(self, episodes: pd.DataFrame) -> tuple[list[Span], list[Span]]:
        """The training and the held-out spans."""
        return split(episodes, self.fold, self.held_out)

    def rate(self, episodes: pd.DataFrame, place: object) -> Rate:
        """The frame skip and pooling. Episodes stored at a coarser rate leave no choice."""
        if self.observation == "sprites" and self.pooling == "max-raw":
            raise LfdError("--pooling max-raw is for pictures; leave out --observation sprites")
        if self.observation == "ram" and (lacking := int((~episodes["replayable"]).sum())):
            raise LfdError(
                f"{place}: --observation {self.observation} is made by replay, and {lacking} of "
                f"its {len(episodes)} episodes do not replay exactly; use grey, or recordings "
                "that replay"
            )
        if self.observation != "grey" and (lacking := int((~has_screens(episodes)).sum())):
            raise LfdError(
                f"{place}: --observation {self.observation} needs full screens, and {lacking} of "
                f"its {len(episodes)} episodes neither store them nor replay; use grey, or "
                "preprocess a dump that has them"
            )
        if (stored := common_rate(episodes)) is None:
            raise LfdError(
                f"{place}: its episodes differ in frame skip or pooling, so no one agent can see "
                "them alike; preprocess them into separate datasets"
            )
        if stored == EVERY_FRAME and self.pooling == "max-raw" and not episodes["replayable"].all():
            raise LfdError(
                f"{place}: max-raw needs a replay, and not every episode replays; use max"
            )
        skip = stored[0] if stored[0] > 1 else self.frame_skip or 4
        pooling = stored[1] if stored != EVERY_FRAME else self.pooling or "max"
        pooling = "none" if self.observation == "ram" else pooling
        for name, fixed in {"frame_skip": skip, "pooling": pooling}.items():
            if getattr(self, name) not in (None, fixed):
                raise LfdError(
                    f"{place}: its pictures were stored with {flag(name)} {fixed}, "
                    f"not {getattr(self, name)}; leave the flag out"
                )
        return skip, pooling
