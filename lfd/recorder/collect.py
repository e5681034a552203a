"""A player's games as a dataset."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from operator import or_
from pathlib import Path
from typing import Any

import torch

from lfd.agents.base import Agent
from lfd.agents.players import PlaySettings
from lfd.common.errors import LfdError, log
from lfd.common.files import json_checksum
from lfd.common.ledger import merged
from lfd.common.settings import as_flags, check_names, check_value
from lfd.common.threads import torch_threads
from lfd.formats.base import Part, SourceOptions
from lfd.play.lookahead import BUDGET, Lookahead
from lfd.play.outside import Predictor
from lfd.play.protocol import Protocol
from lfd.play.starts import Starts
from lfd.recorder.games import Collector, Games
from lfd.results.policies import STATED, Policies
from lfd.results.scores import REFERENCES, split_player
from lfd.runs.seen import Seen
from lfd.store.dataset import MANIFEST, Dataset, info
from lfd.store.preprocess import Import, claim_datasets
from lfd.training.config import first_seed

SOURCE = "collect"
JOBS, MIN_GAMES, MAX_GAMES = 16, 4, 48
"""More games in a job keep its batch fuller, but a stopped collection keeps only finished jobs."""


def collect(
    run: str | Path | Callable[..., Any] | Predictor,
    *,
    out: str | Path,
    player: str | None = None,
    teacher: str | Path | Callable[..., Any] | Predictor | None = None,
    failures: bool = False,
    lookahead: bool = False,
    lookahead_budget: int = BUDGET,
    noise: float = 0.0,
    dataset: str | Path | None = None,
    workers: int | None = None,
    append: bool = False,
    overwrite: bool = False,
    trust_code: bool = False,
    agent: type[Agent] | None = None,
    game: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Let a player play, and keep its games as a dataset. Run it again to go on after a stop.

    Args:
        run: The run's folder or, from Python, any policy that `evaluate` takes.
        out: The dataset's folder.
        player: One of the agent's players, by default its first; or `random`, `noop` or `tape`.
        teacher: RUN or RUN:PLAYER. It labels each step with the action that it would take there, as
            in DAgger, and clones learn those labels.
        failures: The teacher instead takes over shortly before each lost life, for a few seconds.
        lookahead: Let the player try futures in copies of the emulator, as in evaluate. With
            --teacher or --failures it is the teacher that does, which by default is RUN itself.
        lookahead_budget: How many simulated frames it may try for each real one.
        noise: The share of steps on which a uniformly random action replaces the player's.
        dataset: Where human starts come from; by default the dataset that the run was trained on.
            Only episodes that the run trained on give them.
        workers: Processes; one for each core by default. They change no game.
        append: Add new games to the dataset in OUT.
        overwrite: Replace the dataset in OUT.
        trust_code: Run the Python files that the run keeps. They can do all that you can.
        agent: The class of your own that the run was trained with.
        game: The game that a function plays, if no dataset names it.
    """
    check_names(settings.keys() - set(STATED), Protocol, PlaySettings)
    check_value("noise", noise, 0, 1)
    if player == "all":
        raise LfdError("--player all is for evaluate; collect each player with --append")
    out, recordings = Path(out), None if dataset is None else Dataset(dataset)
    cpu = torch.device("cpu")
    policies = Policies(run, agent, game, recordings, cpu, settings, trust_code)
    if policies.facts["run"] is None or policies.device.type != "cpu":
        workers = workers or 1  # a user's function may not pickle, and one process fills a GPU
    protocol, (player,) = Protocol.of(settings), policies.chosen(player)
    if protocol.include_prefix:
        log.warning("--include-prefix changes nothing: an episode always holds its opening")
    if recordings and not protocol.has_prefix and policies.facts["run"]:
        log.warning("--dataset changes nothing; add --starts human")
    ahead = lookahead, lookahead_budget
    players, teaching = [(policies, player)], None
    if failures and teacher is None and not lookahead:
        raise LfdError("--failures needs a player that takes over; add --lookahead or --teacher")
    if teacher is not None:
        source, name = split_player(teacher) if isinstance(teacher, str | Path) else (teacher, None)
        game = None if isinstance(source, Path) else policies.view.game
        other = Policies(source, agent, game, recordings, cpu, {}, trust_code)
        players.append((other, other.chosen(name)[0]))
        workers = workers or (None if other.run else 1)
    taught = failures or teacher is not None
    policy, changed = policies.make([player], *() if taught else ahead)[player]
    looks = {"lookahead": isinstance(policy, Lookahead), "noise": noise}
    credit = f"played by {_credit(policies, player, changed | looks)}"
    if taught:
        other, name = players[-1]
        teaching, changed = other.make([name], *ahead)[name]
        credit += f", {'corrected' if failures else 'labelled'} by "
        credit += _credit(other, name, changed | {"lookahead": lookahead})
        if len({(x.view.setup, x.view.frame_skip) for x in (teaching, policy)}) > 1:
            raise LfdError(f"{teacher}: has another game, mode or frame skip; change --teacher")
    if failures:
        policy.view.check_lives()
    games = Games(Collector(policy, noise), protocol, _origin(players), teaching, failures)

    with ExitStack() as stack, torch_threads(1):
        if not claim_datasets(stack, [out], append, overwrite):
            return info(out)
        base = Dataset(out) if append and (out / MANIFEST).exists() else None
        if base and (base.game, base.mode, base.difficulty) != policies.view.setup:
            raise LfdError(
                f"{out}: holds another game or mode than is played; choose another --out"
            )
        earlier = len(base.episodes) if base else 0  # seeds go on, so appended games are new
        demonstrations = policies.training_demonstrations() if protocol.has_prefix else ()
        seed = first_seed("rollouts", protocol.seed) + earlier
        starts = Starts(protocol, *demonstrations).all(seed)
        # Games that a stopped collection finished are kept only for the very same player.
        recipe = [*(each.identity() for each, _ in players), credit, protocol.describe()]
        parts, slow = [], policy.width == 1 or lookahead
        size = 1 if slow else min(max(len(starts) // JOBS, MIN_GAMES), MAX_GAMES)
        for first in range(0, len(starts), size):
            group = starts[first : first + size]
            key = json_checksum([recipe, [(s.seed, s.keys.tobytes().hex()) for s in group]])
            name = f"games from {earlier + first} on ({key[:8]})"
            parts.append(Part(name, policy.view.game, (), partial(games.episodes, group), credit))
        work = Import(Path(policies.facts["run"] or player), SOURCE, SourceOptions(), True, append)
        work.run({out: (policy.view.game, parts)}, workers, None)
    if work.added < len(starts):
        log.warning("%d game(s) were in %s already; add --noise", len(starts) - work.added, out)
    return info(out) | ({"added_episodes": work.added} if append else {})


def _origin(players: Sequence[tuple[Policies, str]]) -> dict[str, str]:
    """The online frames that the players cost, and the episodes that they learnt from."""
    ledgers, seen = [], []
    for policies, player in players:
        facts, run = policies.facts, policies.run
        if player not in REFERENCES:
            own = run.ledger if run else {}
            outside_lfd = max((facts["online_frames"] or 0) - sum(own.values()), 0)
            ledgers += [own, {f"learning:{facts['agent']} {outside_lfd}": outside_lfd}]
        if run and player not in ("random", "noop"):
            seen.append(Seen.read(run.config["dataset"]))
    origin = {"player_ledger": json.dumps(merged(*ledgers))}
    return origin | ({"player_seen": json.dumps(reduce(or_, seen).record())} if seen else {})


def _credit(policies: Policies, player: str, how: Mapping[str, Any]) -> str:
    flags = as_flags(
        {name: x for name, x in how.items() if x or name not in ("lookahead", "noise")}
    )
    return " ".join([f"{policies.facts['agent']}:{player}", *flags])
