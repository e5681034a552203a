"""Where the public dumps lie, and which files each has. Each has a card in datasets/."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from lfd.atari.games import game_id, title
from lfd.errors import LfdError
from lfd.sources.dqn_replay import KINDS

Files = dict[str, str | None]
"""Paths below a dump's address, each with its checksum if that is known."""

ATARI_DEMO = {
    "gravitar": "0d49d0fce73ef3e6673d4cb64d9078cbdb26ece65bd48230fff85aa331b8f77d",
    "montezuma_revenge": "fb81a35c27321a42c1726a40a2f3a5ae1084ca88f2bc8c0a4d33d465c6b0fde3",
    "pong": "ff524e242e7d234a7ef395f35b7e4ba66a2fee8587f26bab48f137d791f8c7f8",
    "private_eye": "bdfe8b30b1e1171a5399f532598410232c20edd54601909089bbee5082e4c8d4",
}
AGC = {
    "montezuma_revenge": "revenge",
    "ms_pacman": "mspacman",
    "qbert": "qbert",
    "space_invaders": "spaceinvaders",
    "video_pinball": "pinball",
}
ATARI_HEAD = (
    *("alien", "asterix", "bank_heist", "berzerk", "breakout", "centipede", "demon_attack"),
    *("enduro", "freeway", "frostbite", "hero", "montezuma_revenge", "ms_pacman"),
    *("name_this_game", "phoenix", "riverraid", "road_runner", "seaquest", "space_invaders"),
    "venture",
)


def _game(name: str, games: Collection[str]) -> str:
    if not name or game_id(name) not in games:
        raise LfdError(f"it has {', '.join(games)}")
    return game_id(name)


def _atari_demo(choice: str) -> Files:
    games = [_game(choice, ATARI_DEMO)] if choice else ATARI_DEMO
    return {f"{title(game)}.demo": ATARI_DEMO[game] for game in games}


def _human_demo(choice: str) -> Files:
    if choice:
        raise LfdError("its games come in one archive")
    return {"a72c01e6bbf42d30eababe55330ba701aff32e56.tar.gz": None}


def _agc(choice: str) -> Files:
    return {f"{AGC[_game(choice, AGC)]}.tar.gz": None}


def _atari_head(choice: str) -> Files:
    return {"meta_data.csv": None, f"{_game(choice, ATARI_HEAD)}.zip": None}


def _dqn_replay(choice: str) -> Files:
    match = re.fullmatch("(.+)/([1-5])/([1-4]?[0-9]|50)", choice)
    if not match:
        raise LfdError("it has runs 1 to 5 of each game, and checkpoints 0 to 50 of each run")
    folder = f"{title(game_id(match[1]))}/{match[2]}/replay_logs"
    return {f"{folder}/{kind}_ckpt.{match[3]}.gz": None for kind in KINDS}


@dataclass(frozen=True)
class Dump:
    address: str
    usage: str
    files: Callable[[str], Files]
    """Takes what follows the dump's name and a slash."""


DUMPS = {
    "agc": Dump("https://omnomnom.vision.rwth-aachen.de/data/atari_v1_release", "agc/GAME", _agc),
    "atari-demo": Dump(
        "https://raw.githubusercontent.com/openai/atari-demo/"
        "81e7bfb8c4b83c5dfec6d2ca10796638c2e58a7c/demos",
        "atari-demo or atari-demo/GAME",
        _atari_demo,
    ),
    "atari-head": Dump("https://zenodo.org/records/3451402/files", "atari-head/GAME", _atari_head),
    "dqn-replay": Dump(
        "https://storage.googleapis.com/atari-replay-datasets/dqn",
        "dqn-replay/GAME/RUN/CHECKPOINT",
        _dqn_replay,
    ),
    "human-demo": Dump(
        "https://github.com/gabrieledcjr/atari_human_demo/archive", "human-demo", _human_demo
    ),
}
