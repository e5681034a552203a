"""Film episodes as they are played, with the agent's probabilities, value and saliency."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from lfd.atari.emulator import Emulator
from lfd.common.errors import LfdError, import_extra
from lfd.common.files import atomic
from lfd.episode import SCREEN_SHAPE
from lfd.nets import shared_features
from lfd.play.game import Game, Situation
from lfd.play.lookahead import Lookahead
from lfd.play.policies import AgentPolicy, Policy
from lfd.play.starts import Start
from lfd.play.view import Moment
from lfd.results import panel
from lfd.sprites.model import EMPTY, KIND
from lfd.store.dataset import Dataset

FRAMES_PER_SECOND = 30
"""Half the console's rate: an image is the maximum of two frames, so flickering sprites show."""
GRID = 12
BLUR_SIGMA, SPOT_SIGMA = 3.0, 5.0
FAINT = 0.1
"""A change in probability under this is drawn dimly, even where it is the frame's largest."""
Change = Callable[[Tensor], np.ndarray]
"""For each of some altered observations: the total variation of the player's probabilities."""
Image = Callable[[], np.ndarray]
"""Draws one image of a video."""
LEGEND = (
    "Boxes: the sprites that the network reads.    Cyan ring: the avatar.",
    "Yellow to red: the share of the probabilities that moves when that sprite is removed.",
)


@dataclass(frozen=True)
class Studio:
    """Gives each of a player's episodes a camera, and a file in `folder`."""

    folder: Path
    player: str
    dataset: Dataset | None = None
    """Where the openings come from."""
    saliency: bool = False
    on_decision: Callable[[int, np.ndarray, panel.Insight], None] | None = None
    """Called with each decision's frame number, screen and insight."""
    failures: bool = False
    """Film only the seconds before each lost life, each in a file of its own."""

    def path(self, start: Start, life: object = "") -> Path:
        player, part = re.sub(r"\W", "_", self.player), f"-life{life}" * bool(life)
        return self.folder / f"{player}-{start.seed:03d}{part}.mp4"

    def files(self, start: Start) -> list[Path]:
        """Those of this episode that exist."""
        return sorted(self.folder.glob(self.path(start, "*" * self.failures).name))

    def check(self, starts: Sequence[Start], overwrite: bool) -> None:
        """Refuse before any game is played."""
        import_extra("av", "report")
        if self.folder.is_file():
            raise LfdError(f"{self.folder}: is a file; give --video a folder")
        for path in (path for start in starts for path in self.files(start) if not overwrite):
            raise LfdError(f"{path}: exists; add --overwrite, or choose another --video")

    @contextmanager
    def __call__(self, policy: Policy, start: Start) -> Iterator["Camera"]:
        actors = self._opening_actors(start)
        if not self.failures:
            with _film(self.path(start)) as write:
                yield (camera := Camera(self, policy, actors, write))
                camera.flush()
            return
        # Drawing is slow, so an image is drawn only once a life has been lost soon after it.
        recent, made = deque[Image](maxlen=policy.view.failure_frames // 2), list[Path]()

        def cut() -> None:
            made.append(self.path(start, f"{len(made) + 1:02d}"))
            with _film(made[-1]) as write:
                while recent:
                    write(recent.popleft())

        yield Camera(self, policy, actors, recent.append, cut)
        for earlier in set(self.files(start)) - set(made):
            earlier.unlink()

    def _opening_actors(self, start: Start) -> list[str]:
        """Who plays each frame of the opening."""
        if self.dataset is None or start.demonstration is None:
            return ["no-op start"] * len(start.keys)
        if start.recorded_score is None:
            return ["recorded keys, blind"] * len(start.keys)
        actors = self.dataset.steps(start.demonstration)["actor"][: len(start.keys)]
        return (actors + " (replay)").fillna("demonstrator (replay)").tolist()


@contextmanager
def _film(path: Path) -> Iterator[Callable[[Image], None]]:
    av = import_extra("av", "report")
    with (
        atomic(path) as temporary,
        av.open(temporary, "w", "mp4", options={"movflags": "faststart"}) as file,
    ):
        options = {"preset": "veryfast", "crf": "24", "threads": "1"}
        stream = file.add_stream("libx264", FRAMES_PER_SECOND, options)

        def write(draw: Image) -> None:
            image = draw()
            if not stream.codec_context.is_open:
                stream.height, stream.width = image.shape[:2]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))

        yield write
        file.mux(stream.encode())


class Camera:
    def __init__(
        self,
        studio: Studio,
        policy: Policy,
        opening_actors: list[str],
        write: Callable[[Image], None],
        on_lost_life: Callable[[], None] | None = None,
    ) -> None:
        self.on_lost_life, self.lives = on_lost_life, 0
        self.studio, self.opening_actors, self.write = studio, opening_actors, write
        self.policy = policy.policy if isinstance(policy, Lookahead) else policy
        self.kind = {AgentPolicy: "agent", Lookahead: "look-ahead"}.get(type(policy), "player")
        sees_sprites = isinstance(self.policy, AgentPolicy) and self.policy.view.sprite_model
        self.insight: Callable[[], panel.Insight | None] = lambda: None
        self.screens: deque[np.ndarray] = deque(maxlen=2)
        self.legend = LEGEND[: 1 + studio.saliency] if sees_sprites else ()
        self.written = self.decided = 0
        """The frames of the last image and of the last decision."""
        self.frames = self.key = self.score = self.opening_score = 0

    def deciding(self, game: Game) -> None:
        if isinstance(self.policy, AgentPolicy):
            now = Moment(game.observation, [*game.past_actions], game.random, copy(game.memory))
            look = cache(partial(inspect, self.policy, now, self.studio.saliency))
            self.insight, self.decided = look, self.frames
            if self.studio.on_decision and self.screens:
                self.studio.on_decision(self.frames, self._screen(), look())

    def played(self, emulator: Emulator, key: int, reward: int) -> None:
        # An image waits for the next frame, so that it can show the decision made on it.
        if self.frames - self.written == 2:
            self.flush()
        self.frames, self.key, self.score = self.frames + 1, key, self.score + reward
        self.opening_score += reward * (self.frames <= len(self.opening_actors))
        self.screens.append(emulator.rgb())
        lost, self.lives = emulator.lives < self.lives, emulator.lives
        if lost and self.on_lost_life and self.frames > len(self.opening_actors):
            self.flush()
            self.on_lost_life()

    def flush(self) -> None:
        if self.frames == self.written:
            return
        facts = {"frame": f"{self.frames:,}", "score": f"{self.score:,}"}
        if self.frames <= len(self.opening_actors):
            banner = self.opening_actors[self.frames - 1], panel.DEMONSTRATOR
        else:
            banner = f"{self.kind}: {self.studio.player}", panel.AGENT
            if self.opening_score:
                facts["since the handover"] = f"{self.score - self.opening_score:,}"
        age = (self.frames - self.decided) / self.policy.view.frame_skip
        shown, insight = (self._screen(), banner, facts, self.key), self.insight
        self.write(lambda: panel.draw(*shown, insight(), self.legend, age))
        self.written = self.frames

    def _screen(self) -> np.ndarray:
        return np.maximum(self.screens[0], self.screens[-1])


@torch.inference_mode()
def inspect(policy: AgentPolicy, situation: Situation, saliency: bool = False) -> panel.Insight:
    """What the agent makes of a situation. A recurrent player must have read the present step."""
    agent, past_actions = policy.agent, list(situation.past_actions)
    device = next(agent.parameters()).device
    observation = torch.from_numpy(situation.observation)[None].to(device)
    past = torch.tensor([past_actions], dtype=torch.int64, device=device)
    player = policy.player_after(situation.memory.state_before)
    with shared_features():
        probabilities = player(observation, past)[0]
        value = next(iter(agent.values(observation, past).values()), None)
    # A choice may span several steps. It counts for the action that it ends on.
    actions = [agent.expand(choice, past_actions)[-1] for choice in range(len(probabilities))]
    shares = np.bincount(actions, probabilities.numpy(force=True), len(policy.view.actions))

    def change(batch: Tensor) -> np.ndarray:
        answers = player(batch.to(device), past.expand(len(batch), -1))
        return (answers - probabilities).abs().sum(-1).numpy(force=True) / 2

    gaze = heat = sprites = None
    if "gaze" in agent.config.auxiliary:
        gaze = agent._auxiliary.gaze_maps(observation)[0].numpy(force=True)
    if model := policy.view.sprite_model:
        # The sprites of the newest step, which come before its empty rows.
        rows = situation.observation[-1, : model.tokens]
        rows = rows[rows[:, KIND] != EMPTY]
        sway = np.zeros(len(rows))
        if saliency and len(rows) > 1:
            sway[1:] = _sway(change, observation, len(rows), model.tokens)
        sprites = panel.Sprites(rows, sway)
    elif saliency:
        heat = _saliency(change, situation.observation)
    return panel.Insight(
        dict(zip(policy.view.actions, shares.tolist(), strict=True)),
        None if value is None else float(value.mean[0]),
        heat,
        None if gaze is None else gaze / gaze.max(),
        sprites,
    )


def _sway(change: Change, observation: Tensor, count: int, tokens: int) -> np.ndarray:
    """[count - 1]: how far removing each sprite moves the player's probabilities.

    The avatar stays, since all the others are measured from it.
    """
    batch, others = observation.repeat(count - 1, 1, 1, 1), torch.arange(1, count)
    # If all rows are full, an empty one would itself change the max-pooled features. A copy of a
    # neighbour does not, so it replaces the removed sprite.
    filler = observation[0, -1, others.roll(1)] if count == tokens else 0
    batch[others - 1, -1, others] = filler
    return change(batch)


def _saliency(change: Change, observation: np.ndarray) -> np.ndarray:
    """[GRID, GRID], 0 to 1: how far blurring each spot moves the player's probabilities.

    After Greydanus et al. 2018, who compare logits; a player gives only probabilities, so this
    takes their total variation. Unlike a gradient, it also works for greedy players.
    """
    planes = observation.reshape(-1, *SCREEN_SHAPE)
    blurred = np.stack([cv2.GaussianBlur(plane, (0, 0), BLUR_SIGMA) for plane in planes])
    changed = planes + _spots() * (blurred.astype(np.float32) - planes)
    changed = changed.reshape(-1, *observation.shape)
    moved = change(torch.from_numpy(changed.round().astype(np.uint8)))
    return moved.reshape(GRID, GRID) / max(moved.max(), FAINT)


@cache
def _spots() -> np.ndarray:
    """[GRID², 1, 84, 84]: Gaussian masks, row by row."""
    side = SCREEN_SHAPE[0]
    centres = (np.arange(GRID) + 0.5) * side / GRID - 0.5
    lines = np.exp(-0.5 * ((np.arange(side) - centres[:, None]) / SPOT_SIGMA) ** 2)
    return np.einsum("ay,bx->abyx", lines, lines).reshape(-1, 1, side, side).astype(np.float32)
