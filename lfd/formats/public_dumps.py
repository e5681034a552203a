"""Where the public dumps lie, and which files each has. Each has a card in datasets/."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from lfd.atari.games import game_id, title
from lfd.common.errors import LfdError
from lfd.formats import agc, atari_demo, atari_head, dqn_replay, human_demo, minari, rlds

Files = dict[str, str | None]
"""Paths below a dump's address, each with its checksum if that is known."""

ATARI_DEMO = {
    "gravitar": "0d49d0fce73ef3e6673d4cb64d9078cbdb26ece65bd48230fff85aa331b8f77d",
    "montezuma_revenge": "fb81a35c27321a42c1726a40a2f3a5ae1084ca88f2bc8c0a4d33d465c6b0fde3",
    "pitfall": "2aa2bbff8af94c3a02dfccf6b4640a487d65af4784a02a41c2bb983cbe3d46c4",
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
RLU_ATARI = (
    *("alien", "amidar", "assault", "asterix", "atlantis", "bank_heist", "battle_zone"),
    *("beam_rider", "boxing", "breakout", "carnival", "centipede", "chopper_command"),
    *("crazy_climber", "demon_attack", "double_dunk", "enduro", "fishing_derby", "freeway"),
    *("frostbite", "gopher", "gravitar", "hero", "ice_hockey", "jamesbond", "kangaroo", "krull"),
    *("kung_fu_master", "ms_pacman", "name_this_game", "phoenix", "pong", "pooyan", "qbert"),
    *("riverraid", "road_runner", "robotank", "seaquest", "space_invaders", "star_gunner"),
    *("time_pilot", "up_n_down", "video_pinball", "wizard_of_wor", "yars_revenge", "zaxxon"),
)
RLU_SHORT = ("carnival", "gravitar", "star_gunner")
"""Their runs have 49 shards, and the others' 50."""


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
    return {f"{folder}/{kind}_ckpt.{match[3]}.gz": None for kind in dqn_replay.KINDS}


def _rlu_atari(choice: str) -> Files:
    name, *numbers = choice.split("/")
    shards = 50 - ((game := _game(name, RLU_ATARI)) in RLU_SHORT)
    match = re.fullmatch("([1-5])/([0-9]{1,5})", "/".join(numbers))
    if not match or int(match[2]) >= shards:
        raise LfdError(f"it has runs 1 to 5 of {game}, and shards 0 to {shards - 1} of each run")
    return {f"{title(game)}/run_{match[1]}-{int(match[2]):05d}-of-{shards:05d}": None}


def _minari(choice: str) -> Files:
    match = re.fullmatch(r"([^/]+)(/\w[-\w]*-v[0-9]+)?", choice)
    if not match:
        raise LfdError("it has a dataset for each game")
    dataset = f"atari/{game_id(match[1]).replace('_', '')}{match[2] or '/expert-v0'}"
    return {f"{dataset}/data/{file}": None for file in (minari.METADATA, minari.HDF5)}


@dataclass(frozen=True)
class Dump:
    address: str | None
    """None where Minari knows it."""
    usage: str
    files: Callable[[str], Files]
    """Takes what follows the dump's name and a slash."""
    credit: str
    closed: str | None = None
    """What to do instead, if its host is known to have closed."""


DUMPS = {
    "agc": Dump(
        "https://omnomnom.vision.rwth-aachen.de/data/atari_v1_release", "agc/GAME", _agc, agc.CREDIT
    ),
    "atari-demo": Dump(
        "https://raw.githubusercontent.com/openai/atari-demo/"
        "81e7bfb8c4b83c5dfec6d2ca10796638c2e58a7c/demos",
        "atari-demo or atari-demo/GAME",
        _atari_demo,
        atari_demo.CREDIT,
    ),
    "atari-head": Dump(
        "https://zenodo.org/records/3451402/files",
        "atari-head/GAME",
        _atari_head,
        atari_head.CREDIT,
    ),
    "dqn-replay": Dump(
        "https://storage.googleapis.com/atari-replay-datasets/dqn",
        "dqn-replay/GAME/RUN/CHECKPOINT",
        _dqn_replay,
        dqn_replay.CREDIT,
        "users have reported DQN Replay's bucket closed since April 2025; the same play is in "
        "RL Unplugged's rlu_atari: lfd fetch rlu-atari/GAME/RUN/SHARD, or give a --mirror",
    ),
    "human-demo": Dump(
        "https://github.com/gabrieledcjr/atari_human_demo/archive",
        "human-demo",
        _human_demo,
        human_demo.CREDIT,
    ),
    "minari": Dump(
        None,
        "minari/GAME or a Minari id, such as minari/atari/pong/expert-v0",
        _minari,
        "the Farama Foundation (minari.farama.org); an agent's play",
    ),
    "rlu-atari": Dump(
        "https://storage.googleapis.com/rl_unplugged/atari_episodes_ordered",
        "rlu-atari/GAME/RUN/SHARD",
        _rlu_atari,
        rlds.UNPLUGGED,
    ),
}
