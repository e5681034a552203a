"""The rules of an evaluation. Scores compare only under equal rules."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from lfd.common.errors import LfdError
from lfd.common.settings import Count, Range, Share, build, check_names, check_value, flag

MAX_EPISODES = 10**6
MAX_SEED = 2**32 - 1
MAX_NOOPS = 30
MAX_TAKEOVERS = 1000
PREFIX_FRAMES = (240, 1200)


@dataclass(frozen=True)
class Protocol:
    """The rules of the evaluation. Games are whole, with all lives, and scores are raw."""

    episodes: Annotated[int, Range(1, MAX_EPISODES)] = 30
    """Games to play."""
    starts: Literal["noop", "human", "open-loop", "reset"] = "noop"
    """`noop`: 1 to 30 frames without a key. `human`: a held-out demonstration replays exactly,
    then hands over. `open-loop`: a recording's opening keys are played blind. `reset`: nothing."""
    prefix_frames: tuple[int, int] | None = None
    """The shortest and longest opening, for human and open-loop starts: 240 1200 by default."""
    prefix_fraction: tuple[float, float] | None = None
    """The shortest and longest opening, as shares of each demonstration's length."""
    takeover: Annotated[int | None, Range(1, MAX_TAKEOVERS)] = None
    """Hand over at this many evenly spaced points of each held-out demonstration, and compare
    the points made from there on. Each is played as often as it takes to reach --episodes."""
    sticky: Share = 0.25
    """Sticky actions: the probability that a frame repeats the action before it. With
    --takeover the default is 0, as the demonstrator had none."""
    max_frames: Count = 108_000
    """Cut a game short after this many of the agent's frames."""
    stuck_frames: Count = 18_000
    """Cut a game short after this many frames without a reward."""
    fire_on_reset: bool = False
    """Press FIRE for the agent, for one step at the start and after each lost life."""
    include_prefix: bool = False
    """Count the opening's points in the score."""
    seed: Annotated[int, Range(0, MAX_SEED)] = 0
    """The seed of the starts, the sticky actions and the players' draws."""

    def __post_init__(self) -> None:
        if self.takeover and self.starts != "human":
            raise LfdError("--takeover needs the demonstrator's exact states; add --starts human")
        for name in ("prefix_frames", "prefix_fraction", "include_prefix"):
            if self.takeover and getattr(self, name):
                raise LfdError(f"--takeover sets its own openings; leave out {flag(name)}")
        if self.prefix_frames and self.prefix_fraction:
            raise LfdError("--prefix-frames and --prefix-fraction are both given; choose one")
        for name, limit in (("prefix_frames", 10**9), ("prefix_fraction", 1)):
            if (bounds := getattr(self, name)) is None:
                continue
            if not self.has_prefix:
                raise LfdError(f"{flag(name)} needs an opening to measure; add --starts human")
            check_value(name, bounds[0], 0, limit)
            check_value(name, bounds[1], bounds[0], limit)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Protocol":
        """From a user's settings, of which one can change another's default."""
        check_names(settings, cls)
        return build(cls, {"sticky": 0.0, **settings} if settings.get("takeover") else settings)

    @property
    def has_prefix(self) -> bool:
        return self.starts in ("human", "open-loop")

    def prefix_bounds(self, frames: int) -> tuple[int, int]:
        """The shortest and longest opening of a demonstration; the last frame is never played."""
        if self.takeover:
            return 0, frames - 1
        if self.prefix_fraction:
            low, high = (min(round(share * frames), frames - 1) for share in self.prefix_fraction)
            return low, high
        low, high = self.prefix_frames or PREFIX_FRAMES
        return low, min(high, frames - 1)

    def episode_seed(self, number: int) -> int:
        return self.seed * MAX_EPISODES + number

    def describe(self) -> dict[str, Any]:
        """The rules as JSON, with the defaults spelt out."""
        rules = asdict(self)
        if self.has_prefix and not (self.prefix_fraction or self.takeover):
            rules["prefix_frames"] = self.prefix_frames or PREFIX_FRAMES
        rules["noops"] = (1, MAX_NOOPS) if self.starts in ("noop", "open-loop") else None
        return {name: list(x) if isinstance(x, tuple) else x for name, x in rules.items()}


def in_words(rules: Mapping[str, Any]) -> str:
    """One line for what `Protocol.describe` gave. It names whatever is not the default."""
    words = [f"{rules['starts']} starts"]
    if rules.get("takeover"):
        words.append(f"takeover at {rules['takeover']} points")
    if rules["prefix_frames"]:
        words.append("openings of {:,} to {:,} frames".format(*rules["prefix_frames"]))
    if rules["prefix_fraction"]:
        words.append("openings of {:.0%} to {:.0%}".format(*rules["prefix_fraction"]))
    words += [f"sticky {rules['sticky']:g}", f"at most {rules['max_frames']:,} frames"]
    if rules["stuck_frames"] != Protocol.stuck_frames:
        words.append(f"or {rules['stuck_frames']:,} without a reward")
    if rules["fire_on_reset"]:
        words.append("FIRE pressed on reset")
    if rules["include_prefix"]:
        words.append("opening's points counted")
    return ", ".join([*words, f"seed {rules['seed']}"])
