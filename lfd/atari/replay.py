"""Play recorded actions again, and keep what the emulator shows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from lfd.atari.actions import held
from lfd.atari.emulator import Emulator
from lfd.atari.screen import shrink
from lfd.common.errors import LfdError
from lfd.episode import Episode, RamWrite, Screens


class DivergenceError(LfdError):
    """The emulator did not do what the recording says."""

    cause = ""


def diverged(name: str, cause: str, advice: str | None = None) -> DivergenceError:
    advice = advice or "it may come from another ROM or emulator, so remove it"
    error = DivergenceError(f"{name}: does not replay ({cause}); {advice}")
    error.cause = cause
    return error


def replay(
    name: str,
    game: str,
    actions: np.ndarray,
    *,
    ram_write: RamWrite | None = None,
    mode: int | None = None,
    difficulty: int | None = None,
    rewards: np.ndarray | None = None,
    rams: Mapping[int, bytes] | None = None,
    frames: Iterable[np.ndarray] = (),
    spare: int = 0,
    emulator: Emulator | None = None,
) -> Episode:
    """Render one full-set action a frame, from reset, on a new emulator or on `emulator`.

    Raises DivergenceError if the game ends with more than `spare` actions left, or differs from
    what is known of it: `rewards` for each frame (NaN is unknown), `rams` by the number of frames
    played, and `frames` from the first on.
    """
    emulator = emulator or Emulator(game, ram_write, mode=mode, difficulty=difficulty)
    known = iter(frames)
    earned = np.zeros(len(actions), np.float32)
    lives = np.zeros(len(actions), np.int16)

    def look(frame: int) -> np.ndarray:
        screen, expected = shrink(emulator.grey()), next(known, None)
        if expected is not None and not np.array_equal(screen, expected):
            raise diverged(name, f"the picture differs at frame {frame}")
        return screen

    def play() -> Iterator[np.ndarray]:
        yield look(0)
        for frame, action in enumerate(actions.tolist()):
            if emulator.game_over:
                if len(actions) - frame <= spare:
                    return
                raise diverged(name, f"the game ends at frame {frame} of {len(actions)}")
            earned[frame], lives[frame] = emulator.act(action), emulator.lives
            if rewards is not None and abs(earned[frame] - rewards[frame]) > 0:
                cause = f"frame {frame} earns {earned[frame]:g}, not {rewards[frame]:g}"
                raise diverged(name, cause)
            if rams and frame + 1 in rams and rams[frame + 1] != emulator.ram():
                raise diverged(name, f"the RAM differs at frame {frame + 1}")
            yield look(frame + 1)

    screens = Screens.pack(play())
    played = slice(screens.count - 1)
    return Episode(
        name,
        game,
        screens,
        actions[played],
        earned[played],
        terminated=emulator.game_over,
        lives=lives[played],
        replayable=True,
        ram_write=ram_write,
        mode=mode,
        difficulty=difficulty,
    )


def replayed_if_exact(
    episode: Episode, rewards: np.ndarray | None = None, averaged: bool = False
) -> Episode:
    """The episode as replayable, if its actions give its very frames and rewards.

    `rewards` stands in for the episode's own where some are unknown. If ALE `averaged` each frame
    with the one before, the result has plain frames instead.
    """
    if episode.frame_skip > 1 or episode.pooling != "none" or episode.continued:
        return episode
    play = partial(
        replay,
        episode.name,
        episode.game,
        held(episode.actions),
        ram_write=episode.ram_write,
        mode=episode.mode,
        difficulty=episode.difficulty,
        rewards=episode.rewards if rewards is None else rewards,
    )
    frames = islice(episode.screens, len(episode.actions) + episode.final_screen)
    try:
        again = play(frames=frames, emulator=_averaging(episode.game) if averaged else None)
        again = play() if averaged else again
    except DivergenceError:
        return episode
    shown = {name: getattr(again, name) for name in ("screens", "rewards", "terminated", "lives")}
    return replace(episode, **shown, final_screen=True, replayable=True)


def _averaging(game: str) -> Emulator:
    emulator = Emulator(game)
    emulator.ale.setBool("color_averaging", True)
    emulator.ale.loadROM(emulator.ale.getString("rom_file"))  # settings take effect only then
    emulator.ale.reset_game()
    return emulator
