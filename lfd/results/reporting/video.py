"""Film episodes as they are played."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lfd.atari.emulator import Emulator
from lfd.common.errors import LfdError, import_extra
from lfd.common.files import atomic
from lfd.play.lookahead import Lookahead
from lfd.play.policies import AgentPolicy, Policy
from lfd.play.starts import Start
from lfd.play.view import Situation
from lfd.results.reporting import panel
from lfd.results.reporting.insight import inspect
from lfd.store.dataset import Dataset

FRAMES_PER_SECOND = 30
"""Half the console's rate: a picture is the maximum of two frames, so flickering sprites show."""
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
    """Is given each decision's frame number, screen and insight."""

    def path(self, start: Start) -> Path:
        return self.folder / "{}-{:03d}.mp4".format(re.sub(r"\W", "_", self.player), start.seed)

    def check(self, starts: Sequence[Start], overwrite: bool) -> None:
        """Refuse before any game is played."""
        import_extra("av", "report")
        if self.folder.is_file():
            raise LfdError(f"{self.folder}: is a file; give --video a folder")
        for path in map(self.path, starts):
            if path.exists() and not overwrite:
                raise LfdError(f"{path}: exists; add --overwrite, or choose another --video")

    @contextmanager
    def __call__(self, policy: Policy, start: Start) -> Iterator["Camera"]:
        av = import_extra("av", "report")
        with (
            atomic(self.path(start)) as temporary,
            av.open(temporary, "w", "mp4", options={"movflags": "faststart"}) as file,
        ):
            options = {"preset": "veryfast", "crf": "24", "threads": "1"}
            stream = file.add_stream("libx264", FRAMES_PER_SECOND, options)

            def write(picture: np.ndarray) -> None:
                if not stream.codec_context.is_open:
                    stream.height, stream.width = picture.shape[:2]
                file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))

            camera = Camera(self, policy, self._openers(start), write)
            yield camera
            camera.flush()
            file.mux(stream.encode())

    def _openers(self, start: Start) -> list[str]:
        """Who plays each frame of the opening."""
        if self.dataset is None or start.demonstration is None:
            return ["no-op start"] * len(start.keys)
        if start.recorded_score is None:
            return ["recorded keys, blind"] * len(start.keys)
        actors = self.dataset.steps(start.demonstration)["actor"][: len(start.keys)]
        return (actors + " (replay)").fillna("demonstrator (replay)").tolist()


class Camera:
    def __init__(
        self,
        studio: Studio,
        policy: Policy,
        openers: list[str],
        write: Callable[[np.ndarray], None],
    ) -> None:
        self.studio, self.openers, self.write = studio, openers, write
        self.policy = policy.policy if isinstance(policy, Lookahead) else policy
        self.kind = "agent" if isinstance(policy, AgentPolicy) else "player"
        self.kind = "look-ahead" if isinstance(policy, Lookahead) else self.kind
        sees_sprites = isinstance(self.policy, AgentPolicy) and self.policy.view.sprite_model
        self.insight: panel.Insight | None = None
        self.screens: deque[np.ndarray] = deque(maxlen=2)
        self.legend = LEGEND[: 1 + studio.saliency] if sees_sprites else ()
        self.written = self.decided = 0
        """The frames of the last picture and of the last decision."""
        self.frames = self.key = self.score = self.opening_score = 0

    def deciding(self, situation: Situation) -> None:
        if isinstance(self.policy, AgentPolicy):
            self.insight = inspect(self.policy, situation, self.studio.saliency)
            self.decided = self.frames
            if self.studio.on_decision and self.screens:
                self.studio.on_decision(self.frames, self._screen(), self.insight)

    def played(self, emulator: Emulator, key: int, reward: int) -> None:
        # A picture waits for the next frame, so that it can show the decision made on it.
        if self.frames - self.written == 2:
            self.flush()
        self.frames, self.key, self.score = self.frames + 1, key, self.score + reward
        self.opening_score += reward * (self.frames <= len(self.openers))
        self.screens.append(emulator.rgb())

    def flush(self) -> None:
        if self.frames == self.written:
            return
        facts = {"frame": f"{self.frames:,}", "score": f"{self.score:,}"}
        if self.frames <= len(self.openers):
            banner = self.openers[self.frames - 1], panel.DEMONSTRATOR
        else:
            banner = f"{self.kind}: {self.studio.player}", panel.AGENT
            if self.opening_score:
                facts["since the handover"] = f"{self.score - self.opening_score:,}"
        age = (self.frames - self.decided) / self.policy.view.frame_skip
        shown = self._screen(), banner, facts, self.key, self.insight, self.legend, age
        self.write(panel.draw(*shown))
        self.written = self.frames

    def _screen(self) -> np.ndarray:
        return np.maximum(self.screens[0], self.screens[-1])
