"""A player's games as a dataset."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lfd.agents.base import Agent
from lfd.agents.players import PlaySettings
from lfd.atari.replay import replay
from lfd.common.errors import LfdError, log
from lfd.common.files import json_checksum
from lfd.common.ledger import merged
from lfd.common.settings import as_flags, check_names, check_value
from lfd.common.threads import torch_threads
from lfd.episode import Episode
from lfd.formats.base import Part, SourceOptions
from lfd.play.game import Game
from lfd.play.lookahead import Lookahead
from lfd.play.outside import Predictor
from lfd.play.policies import Plan, Policy
from lfd.play.protocol import Protocol
from lfd.play.rollouts import play_group
from lfd.play.starts import Start, Starts
from lfd.results.policies import STATED, Policies
from lfd.results.scores import REFERENCES
from lfd.runs.run import Run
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
    lookahead: bool = False,
    noise: float = 0.0,
    dataset: str | Path | None = None,
    workers: int | None = None,
    append: bool = False,
    overwrite: bool = False,
    agent: type[Agent] | None = None,
    game: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Let a player play, and keep its games as a dataset. Run it again to go on after a stop.

    Args:
        run: The run's folder or, from Python, any policy that `evaluate` takes.
        out: The dataset's folder.
        player: One of the agent's players, by default its first; or `random`, `noop` or `tape`.
        lookahead: Let the player try futures in copies of the emulator, as in evaluate.
        noise: The share of steps on which a uniformly random action replaces the player's.
        dataset: Where human starts come from; by default the dataset that the run was trained on.
            Only episodes that the run trained on give them.
        workers: Processes; one for each core by default. They change no game.
        append: Add new games to the dataset in OUT.
        overwrite: Replace the dataset in OUT.
        agent: The class of your own that the run was trained with.
        game: The game that a function plays, if no dataset names it.
    """
    check_names(settings.keys() - set(STATED), Protocol, PlaySettings)
    check_value("noise", noise, 0, 1)
    if player == "all":
        raise LfdError("--player all is for evaluate; collect each player with --append")
    out, recordings = Path(out), None if dataset is None else Dataset(dataset)
    policies = Policies(run, agent, game, recordings, torch.device("cpu"), settings)
    if policies.facts["run"] is None or policies.device.type != "cpu":
        workers = workers or 1  # a user's function may not pickle, and one process fills a GPU
    protocol, (player,) = Protocol.of(settings), policies.chosen(player)
    if protocol.include_prefix:
        log.warning("--include-prefix changes nothing: an episode always holds its opening")
    if recordings and not protocol.has_prefix and policies.facts["run"]:
        log.warning("--dataset changes nothing; add --starts human")
    policy, changed = policies.make([player], lookahead)[player]
    extras = {"lookahead": isinstance(policy, Lookahead), "noise": noise}
    how = changed | {name: value for name, value in extras.items() if value}
    credit = " ".join([f"played by {policies.facts['agent']}:{player}", *as_flags(how)])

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
        recipe = [policies.identity(), credit, protocol.describe()]
        origin = {"player_ledger": json.dumps({} if player in REFERENCES else _ledger(policies))}
        if policies.facts["run"] and player not in ("random", "noop"):
            origin["player_seen"] = json.dumps(
                Seen.read(Run(policies.facts["run"]).config["dataset"]).record()
            )
        play, parts = partial(_episodes, _Collector(policy, noise), protocol, origin), []
        size = 1 if policy.width == 1 else min(max(len(starts) // JOBS, MIN_GAMES), MAX_GAMES)
        for first in range(0, len(starts), size):
            group = starts[first : first + size]
            key = json_checksum([recipe, [(s.seed, s.keys.tobytes().hex()) for s in group]])
            name = f"games from {earlier + first} on ({key[:8]})"
            parts.append(Part(name, policy.view.game, (), partial(play, group), credit))
        work = Import(Path(policies.facts["run"] or player), SOURCE, SourceOptions(), True, append)
        work.run({out: (policy.view.game, parts)}, workers, None)
    if work.added < len(starts):
        log.warning("%d game(s) were in %s already; add --noise", len(starts) - work.added, out)
    return info(out) | ({"added_episodes": work.added} if append else {})


def _ledger(policies: Policies) -> dict[str, int]:
    """The online frames that the player itself cost."""
    facts = policies.facts
    ledger = Run(facts["run"]).ledger if facts["run"] else {}
    outside_lfd = max((facts["online_frames"] or 0) - sum(ledger.values()), 0)
    return merged(ledger, {f"learning:{facts['agent']} {outside_lfd}": outside_lfd})


class _Collector(Policy):
    """Adds noise to a policy, and keeps the actions after sticking, since those replay."""

    def __init__(self, policy: Policy, noise: float) -> None:
        super().__init__(policy.view)
        self.policy, self.noise, self.width = policy, noise, policy.width
        self.networks = policy.networks

    def plans(self, games: Mapping[int, Game]) -> list[Plan]:
        plans = zip(games.values(), self.policy.plans(games), strict=True)
        return [[self._noisy(keys, game.random) for keys in plan] for game, plan in plans]

    def result(self, game: Game) -> dict[str, Any]:
        keys = np.append(game.start.keys, np.frombuffer(game.pressed, np.int8))
        return self.policy.result(game) | {"keys": keys, "spare": 0 if game.pressed else len(keys)}

    def _noisy(self, keys: Sequence[int], random: np.random.Generator) -> Sequence[int]:
        if self.noise and random.random() < self.noise:
            return self.hold(int(random.integers(len(self.view.actions))))[0]
        return keys


def _episodes(
    policy: Policy, protocol: Protocol, origin: dict[str, Any], starts: Sequence[Start], game: str
) -> Iterator[Episode]:
    for start, played in zip(starts, play_group(policy, protocol, starts), strict=True):
        write = start.ram_write
        episode = replay(
            f"seed {start.seed}",
            game,
            played["keys"],
            ram_write=write if write and write.frame < len(start.keys) else None,
            mode=policy.view.mode,
            difficulty=policy.view.difficulty,
            spare=played["spare"],  # where a blind opening ended the game
        )
        # Games that share an opening must not lie on both sides of a split.
        chain = None if start.demonstration is None else f"opening {start.demonstration}"
        replayed = 0 if start.demonstration is None else len(start.keys)  # no new experience
        yield replace(
            episode,
            actors="agent",
            chain=chain,
            collected_frames=len(episode.actions) - replayed,
            simulated_frames=played.get("simulated_frames"),
            **origin,
        )
