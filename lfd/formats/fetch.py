"""Download public dumps. Each has a card in datasets/."""

import os
import re
import shlex
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import pooch

from lfd.atari.games import game_id, title
from lfd.common.errors import DISK_ERRORS, LfdError, import_extra, unknown
from lfd.common.files import PARTIAL, remove
from lfd.formats import agc, atari_head, demos, dqn_replay, rlds
from lfd.parallel import progress_bar

RETRIES = 2
CHECKSUMS = {
    "Gravitar.demo": "0d49d0fce73ef3e6673d4cb64d9078cbdb26ece65bd48230fff85aa331b8f77d",
    "MontezumaRevenge.demo": "fb81a35c27321a42c1726a40a2f3a5ae1084ca88f2bc8c0a4d33d465c6b0fde3",
    "Pitfall.demo": "2aa2bbff8af94c3a02dfccf6b4640a487d65af4784a02a41c2bb983cbe3d46c4",
    "Pong.demo": "ff524e242e7d234a7ef395f35b7e4ba66a2fee8587f26bab48f137d791f8c7f8",
    "PrivateEye.demo": "bdfe8b30b1e1171a5399f532598410232c20edd54601909089bbee5082e4c8d4",
}
CLOSED = (
    "users have reported DQN Replay's bucket closed since April 2025; the same play is in "
    "RL Unplugged's rlu_atari: lfd fetch rlu-atari/GAME/RUN/SHARD, or give a --mirror"
)


class Dump(NamedTuple):
    address: str | None
    """None where Minari knows it."""
    credit: str
    usage: str
    pattern: str
    """Matches what follows the dump's name and a slash."""
    games: str = ""
    """Those that it has, if not all."""


DUMPS = {
    "agc": Dump(
        "https://omnomnom.vision.rwth-aachen.de/data/atari_v1_release",
        agc.CREDIT,
        "agc/GAME",
        "[^/]+",
        "montezuma_revenge ms_pacman qbert space_invaders video_pinball",
    ),
    "atari-demo": Dump(
        "https://raw.githubusercontent.com/openai/atari-demo/"
        "81e7bfb8c4b83c5dfec6d2ca10796638c2e58a7c/demos",
        demos.ATARI_DEMO,
        "atari-demo or atari-demo/GAME",
        "[^/]*",
        "gravitar montezuma_revenge pitfall pong private_eye",
    ),
    "atari-head": Dump(
        "https://zenodo.org/records/3451402/files",
        atari_head.CREDIT,
        "atari-head/GAME",
        "[^/]+",
        "alien asterix bank_heist berzerk breakout centipede demon_attack enduro freeway frostbite "
        "hero montezuma_revenge ms_pacman name_this_game phoenix riverraid road_runner seaquest "
        "space_invaders venture",
    ),
    "dqn-replay": Dump(
        "https://storage.googleapis.com/atari-replay-datasets/dqn",
        dqn_replay.CREDIT,
        "dqn-replay/GAME/RUN/CHECKPOINT, with runs 1 to 5 and checkpoints 0 to 50",
        ".+/[1-5]/([1-4]?[0-9]|50)",
    ),
    "human-demo": Dump(
        "https://github.com/gabrieledcjr/atari_human_demo/archive",
        demos.HUMAN_DEMO,
        "human-demo",
        "",
    ),
    "minari": Dump(
        None,
        "the Farama Foundation (minari.farama.org); an agent's play",
        "minari/GAME or a Minari id, such as minari/atari/pong/expert-v0",
        r"[^/]+(/\w[-\w]*-v[0-9]+)?",
    ),
    "rlu-atari": Dump(
        "https://storage.googleapis.com/rl_unplugged/atari_episodes_ordered",
        rlds.CREDIT,
        "rlu-atari/GAME/RUN/SHARD, with runs 1 to 5 and shards 0 to 49",
        ".+/[1-5]/0*[1-4]?[0-9]",
        "alien amidar assault asterix atlantis bank_heist battle_zone beam_rider boxing breakout "
        "carnival centipede chopper_command crazy_climber demon_attack double_dunk enduro "
        "fishing_derby freeway frostbite gopher gravitar hero ice_hockey jamesbond kangaroo krull "
        "kung_fu_master ms_pacman name_this_game phoenix pong pooyan qbert riverraid road_runner "
        "robotank seaquest space_invaders star_gunner time_pilot up_n_down video_pinball "
        "wizard_of_wor yars_revenge zaxxon",
    ),
}


def _files(kind: str, game: str, rest: list[str]) -> list[str]:
    """Paths below the dump's address."""
    short = game.replace("_", "")
    match kind:
        case "agc":
            return [f"{short.removeprefix('montezuma').removeprefix('video')}.tar.gz"]
        case "atari-demo":
            return [f"{title(game)}.demo"] if game else list(CHECKSUMS)
        case "atari-head":
            return ["meta_data.csv", f"{game}.zip"]
        case "dqn-replay":
            folder = f"{title(game)}/{rest[0]}/replay_logs"
            return [f"{folder}/{array}_ckpt.{rest[1]}.gz" for array in dqn_replay.KINDS]
        case "minari":
            folder = f"atari/{short}/{rest[0] if rest else 'expert-v0'}/data"
            return [f"{folder}/metadata.json", f"{folder}/main_data.hdf5"]
        case "rlu-atari":
            shards = 49 if game in ("carnival", "gravitar", "star_gunner") else 50
            if int(rest[1]) >= shards:
                raise LfdError(f"{game} has only shards 0 to {shards - 1}; choose one of them")
            return [f"{title(game)}/run_{rest[0]}-{int(rest[1]):05d}-of-{shards:05d}"]
    return ["a72c01e6bbf42d30eababe55330ba701aff32e56.tar.gz"]


def fetch(name: str, *, out: str | Path | None = None, mirror: str | None = None) -> dict[str, Any]:
    """Download a public dump. Files that are already there are kept.

    Args:
        name: human-demo, atari-demo[/GAME], atari-head/GAME, agc/GAME, minari/GAME,
            rlu-atari/GAME/RUN/SHARD or dqn-replay/GAME/RUN/CHECKPOINT.
        out: The folder for the files. By default it is datasets/<dump> if there is a datasets
            folder here, and else in the user's cache.
        mirror: Another address that serves the same files.
    """
    kind, _, choice = name.replace("rlu_atari", "rlu-atari").partition("/")
    if kind not in DUMPS:
        raise unknown("dump", kind, DUMPS)
    dump, choice = DUMPS[kind], choice.removeprefix("atari/" if kind == "minari" else "")
    if not re.fullmatch(dump.pattern, choice):
        raise LfdError(f"{name}: is not in that dump; use {dump.usage}")
    game, *rest = choice.split("/")
    if (game := game and game_id(game)) and dump.games and game not in dump.games.split():
        raise LfdError(f"{name}: it has {', '.join(dump.games.split())}; use {dump.usage}")
    if mirror is not None and not mirror.startswith(("http://", "https://")):
        raise LfdError(f"--mirror is {mirror!r}; use an address that starts with http or https")
    home = Path("datasets") if Path("datasets").is_dir() else pooch.os_cache("lfd")
    folder, files = Path(out or home / kind), _files(kind, game, rest)
    if address := mirror or dump.address:
        advice = CLOSED if kind == "dqn-replay" else "try again, or give a --mirror"
        paths = [_download(address, file, folder, advice) for file in files]
    else:
        paths = _through_minari(files[0].partition("/data/")[0], folder)
    command = ["lfd", "preprocess", str(folder), "--game", game or "all", "--out", "DATASET"]
    return {
        "path": str(folder),
        "files": [str(path) for path in paths],
        "verified": all(file in CHECKSUMS for file in files),
        "credit": dump.credit,
        "next_command": shlex.join(command),
    }


def _download(address: str, file: str, folder: Path, advice: str) -> Path:
    def download(url: str, target: str, store: pooch.Pooch) -> None:
        Path(target).unlink()  # pooch made it private; a new file has the user's usual mode
        with progress_bar(total=1, desc=Path(file).name, unit="B", unit_scale=True) as bar:
            pooch.HTTPDownloader(bar, chunk_size=2**16, timeout=60)(url, target, store)

    url = f"{address.rstrip('/')}/{quote(file)}"
    pooch.get_logger().setLevel("WARNING")
    store = pooch.Pooch(folder.absolute(), "", {file: CHECKSUMS.get(file)}, {file: url}, RETRIES)
    try:
        store.fetch(file, downloader=download)
    except OSError as error:  # which the errors of `requests` are too
        if error.filename or error.errno:
            raise
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"HTTP {status}" if status else type(error).__name__
        raise LfdError(f"{url}: failed in {RETRIES + 1} tries ({cause}); {advice}") from None
    except ValueError:
        raise LfdError(f"{url}: its checksum is not the published file's; {advice}") from None
    return folder / file


def _through_minari(dataset: str, folder: Path) -> list[Path]:
    """Minari takes any folder that is there for a whole download, so it works in a hidden one."""
    if not (folder / dataset).is_dir():
        minari, work = import_extra("minari", "minari"), folder.absolute() / PARTIAL
        remove(work)
        work.mkdir(parents=True)
        before = os.environ.get(variable := "MINARI_DATASETS_PATH")  # it has no argument for this
        os.environ[variable] = str(work)
        try:
            with redirect_stdout(StringIO()):
                minari.download_dataset(dataset)
            (folder / dataset).parent.mkdir(parents=True, exist_ok=True)
            (work / dataset).replace(folder / dataset)
        except Exception as error:  # those of whichever client Minari's host needs
            if isinstance(error, ImportError):
                import_extra("huggingface_hub", "minari")
            if isinstance(error, MemoryError) or getattr(error, "errno", None) in DISK_ERRORS:
                raise
            raise LfdError(
                f"{dataset}: Minari did not download it ({type(error).__name__}: "
                f"{str(error)[:200]}); check it with `minari list remote`, or give a --mirror"
            ) from None
        finally:
            del os.environ[variable]
            os.environ.update({} if before is None else {variable: before})
            remove(work)
    return sorted(path for path in (folder / dataset).rglob("*") if path.is_file())
