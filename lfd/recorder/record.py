"""Record a person's play, alone or taking turns with an agent."""

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lfd.atari.actions import AXES, NOOP
from lfd.atari.games import game_id
from lfd.common.errors import LfdError, log
from lfd.common.settings import check_value
from lfd.recorder.take import Take
from lfd.recorder.window import Controls, open_window
from lfd.results import panel

if TYPE_CHECKING:
    from lfd.recorder.pilot import Pilot

JOYSTICK = {"up", "down", "left", "right", "fire"}
REWIND_FRAMES = 3
"""Frames that are rewound in the time that one takes to play."""


class Session:
    """Play waits at first, and after a rewind, until the person is ready."""

    def __init__(
        self, game: str, folder: Path, pilot: "Pilot | None" = None, failures: bool = False
    ) -> None:
        self.game, self.folder, self.pilot = game, folder, pilot
        self.failures = pilot.failures(folder) if pilot and failures else None
        self.finished: list[dict[str, Any]] = []
        self._insight: panel.Insight | None = None
        self._looked_at: int | None = None
        self._begin()

    def tick(self, controls: Controls) -> None:
        """Handle the controls, and play a frame if the game is running."""
        self.rewinding = "rewind" in controls.down
        if self.rewinding:
            self.take.rewind(REWIND_FRAMES)
            self.paused, self._looked_at = True, None
        else:
            self.take.settle()
            self._handle(controls.pressed)
        if self.pilot and (self.paused or self.actor == "human"):
            self.pilot.interrupt()
        if not (self.paused or self.take.emulator.game_over):
            pilot = self.pilot if self.actor == "agent" else None
            self.take.play(pilot.key(self.take) if pilot else _action(controls.down), self.actor)

    def close(self) -> None:
        take = self.take
        take.close()
        if take.path:
            self.finished.append(
                {
                    "path": str(take.path),
                    "score": take.score,
                    "frames": len(take.steps),
                    "rewinds": take.rewinds,
                    "agent_frames": sum(actor == "agent" for _, actor, _ in take.steps),
                }
            )

    def title(self) -> str:
        return f"lfd record {self.game}: score {self.take.score}, {self._banner()[0]}"

    def picture(self) -> np.ndarray:
        take, pilot = self.take, self.pilot
        frame = len(take.steps)
        if pilot and (self._looked_at is None or frame >= self._looked_at + pilot.view.frame_skip):
            self._insight, self._looked_at = pilot.insight(take), frame
        facts = {"frame": f"{frame:,}", "score": f"{take.score:,}", "rewinds": str(take.rewinds)}
        enter = "next game" if take.emulator.game_over else "the agent plays" if pilot else "go on"
        enter = "next failure" if self.failures else enter
        footer = (
            f"Arrows or WASD: move    Space: fire{'    Any of these takes over' if pilot else ''}",
            f"Hold Backspace: rewind    P: pause    Enter: {enter}    Esc: quit",
        )
        key = take.steps[-1][0] if take.steps else NOOP
        return panel.draw(take.screen(), self._banner(), facts, key, self._insight, footer)

    def _begin(self) -> None:
        if self.failures:
            self.take: Take = next(self.failures)
        else:
            self.take = (
                self.pilot.begin(self.folder) if self.pilot else Take(self.game, self.folder)
            )
        self.actor = "agent" if self.pilot and not self.failures else "human"
        self.paused, self.rewinding = True, False
        self._looked_at = None

    def _handle(self, pressed: frozenset[str]) -> None:
        if self.take.emulator.game_over or (self.failures and "go" in pressed):
            if "go" in pressed:
                self.close()
                self._begin()
        elif pressed & JOYSTICK:
            self.actor, self.paused = "human", False
        elif "go" in pressed:
            self.actor, self.paused = "agent" if self.pilot else "human", False
        elif "pause" in pressed:
            self.paused = not self.paused
        elif "away" in pressed:
            self.paused = True

    def _banner(self) -> tuple[str, panel.Colour]:
        if self.rewinding:
            return "rewinding", panel.NOBODY
        if self.take.emulator.game_over:
            return "game over", panel.NOBODY
        if self.paused and self.failures and not self.take.path:
            return "it fails soon: take over", panel.NOBODY
        if self.paused:
            return "paused" if self.take.steps else "press Enter to start", panel.NOBODY
        if self.actor == "agent":
            return "the agent plays", panel.AGENT
        return "you play", panel.DEMONSTRATOR


def _action(down: frozenset[str]) -> int:
    """Opposite directions cancel."""
    vertical, horizontal = ("up" in down) - ("down" in down), ("right" in down) - ("left" in down)
    return AXES.index((int("fire" in down), vertical, horizontal))


FRAMES_PER_SECOND = 60


def record(
    game: str,
    *,
    out: str | Path,
    with_run: str | Path | None = None,
    player: str | None = None,
    failures: bool = False,
    speed: float = 1.0,
    trust_code: bool = False,
    agent: type | None = None,
) -> dict[str, Any]:
    """Play in a window, by keyboard or gamepad. Each frame is saved as it is played.

    Args:
        game: An ALE game, such as ms_pacman.
        out: The dump's folder. Each game becomes a new file in it.
        with_run: Or --with. A run whose agent plays until you take over by pressing a key.
        player: One of that agent's players; by default its first.
        failures: Open shortly before each life that the agent loses, in turn, for you to take over.
        speed: 1 is the console's 60 frames a second.
        trust_code: Run the Python files that the run keeps. They can do all that you can.
        agent: The class of your own that the run was trained with.
    """
    game, out, pilot = game_id(game), Path(out), None
    check_value("speed", speed, 0.05, 10)
    if os.path.lexists(out) and not out.is_dir():
        raise LfdError(f"{out}: is a file; give --out a folder")
    if (player is not None or failures) and with_run is None:
        raise LfdError(f"--{'failures' if failures else 'player'} is of a run; add --with RUN")
    if agent is not None and with_run is None:
        log.warning("agent= has no effect: add with_run=")
    if with_run is not None:
        from lfd.recorder.pilot import Pilot  # brings torch, which playing alone does without

        pilot = Pilot(with_run, game, player, agent, trust_code)
    with (
        open_window() as window,
        closing(Session(game, out, pilot, failures)) as session,
        suppress(KeyboardInterrupt),  # as good a way to stop as Esc
    ):
        while "quit" not in (controls := window.controls()).pressed:
            session.tick(controls)
            window.show(session.picture(), session.title())
            window.wait(FRAMES_PER_SECOND * speed)
    return {"path": str(out), "game": game, "episodes": session.finished}
