"""Record a person's play, alone or taking turns with an agent."""

import os
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from lfd.atari.games import game_id
from lfd.common.errors import LfdError, log
from lfd.common.settings import check_value
from lfd.recorder.session import Session
from lfd.recorder.window import open_window

FRAMES_PER_SECOND = 60


def record(
    game: str,
    *,
    out: str | Path,
    with_run: str | Path | None = None,
    player: str | None = None,
    speed: float = 1.0,
    agent: type | None = None,
) -> dict[str, Any]:
    """Play in a window, by keyboard or gamepad. Each frame is saved as it is played.

    Args:
        game: An ALE game, such as ms_pacman.
        out: The dump's folder. Each game becomes a new file in it.
        with_run: Or --with. A run whose agent plays until you take over by pressing a key.
        player: One of that agent's players; by default its first.
        speed: 1 is the console's 60 frames a second.
        agent: The class of your own that the run was trained with.
    """
    game, out, pilot = game_id(game), Path(out), None
    check_value("speed", speed, 0.05, 10)
    if os.path.lexists(out) and not out.is_dir():
        raise LfdError(f"{out}: is a file; give --out a folder")
    if player is not None and with_run is None:
        raise LfdError("--player is one of a run's players; add --with RUN")
    if agent is not None and with_run is None:
        log.warning("agent= has no effect: add with_run=")
    if with_run is not None:
        from lfd.recorder.pilot import Pilot  # brings torch, which playing alone does without

        pilot = Pilot(with_run, game, player, agent)
    with (
        open_window() as window,
        closing(Session(game, out, pilot)) as session,
        suppress(KeyboardInterrupt),  # as good a way to stop as Esc
    ):
        while "quit" not in (controls := window.controls()).pressed:
            session.tick(controls)
            window.show(session.picture(), session.title())
            window.wait(FRAMES_PER_SECOND * speed)
    return {"path": str(out), "game": game, "episodes": session.finished}
