"""Which game a name means."""

import re
from difflib import get_close_matches
from functools import cache

from ale_py import roms

from lfd.common.errors import LfdError

# Loading one of these ends the process: they need two players.
_UNPLAYABLE = {"combat", "joust", "maze_craze", "warlords"}
_ALIASES = {"montezuma": "montezuma_revenge", "montezumasrevenge": "montezuma_revenge"}
_ALIASES |= {"revenge": "montezuma_revenge", "pinball": "video_pinball"}  # AGC's names
_DECORATION = re.compile(r"^ale/|(noframeskip|deterministic)?([-_]ram)?([-_]v\d+)?$")


@cache
def _spellings() -> dict[str, str]:
    playable = set(roms.get_all_rom_ids()) - _UNPLAYABLE
    return {game.replace("_", ""): game for game in playable} | _ALIASES


def _squashed(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _DECORATION.sub("", name.strip().lower()))


def find_game(name: str) -> str | None:
    """The ROM id for `MsPacman`, `Ms. Pac-Man`, `ALE/MsPacman-v5` and the like, or None."""
    return _spellings().get(_squashed(name))


def title(game: str) -> str:
    """A ROM id as Gymnasium spells it: `MsPacman`."""
    return game.title().replace("_", "")


def game_id(name: str) -> str:
    """Like `find_game`, but an unknown name is an error."""
    if game := find_game(name):
        return game
    close = get_close_matches(_squashed(name), _spellings(), n=1)
    advice = f"did you mean {_spellings()[close[0]]}?" if close else "use an ALE id, like ms_pacman"
    raise LfdError(f"unknown game {name!r}; {advice}")
