"""The policies that an evaluation chooses among: a run's, or one from outside, and references."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch

from lfd.agents.base import Agent
from lfd.atari.actions import ACTION_NAMES
from lfd.atari.emulator import minimal_actions
from lfd.atari.games import game_id
from lfd.common.errors import LfdError, log, unknown
from lfd.common.files import file_checksum
from lfd.common.settings import flag
from lfd.data.config import DataConfig
from lfd.inference import TrainedPolicy
from lfd.play.lookahead import Lookahead
from lfd.play.outside import FunctionPolicy, as_function
from lfd.play.policies import AgentPolicy, Policy, Random, Tape
from lfd.play.settings import take_play_settings, with_play_settings
from lfd.play.view import View
from lfd.results.scores import REFERENCES
from lfd.runs.run import CONFIG, MODEL, TAPE, Run
from lfd.store import splits
from lfd.store.dataset import Dataset

STATED = ("history", "frame_skip", "pooling", "observation")
"""What a policy from outside may say of the observations that it expects."""
Playing = tuple[Policy, dict[str, Any]]


class Policies:
    view: View
    names: list[str]
    """The first is the default."""
    facts: dict[str, Any]
    """What each result says of where the policies came from."""

    def chosen(self, player: str | None) -> list[str]:
        """The names that `--player` stands for."""
        if player is not None and player not in (*self.names, "all"):
            raise unknown("player", player, [*self.names, "all"])
        return list(self.names) if player == "all" else [player or self.names[0]]

    def make(self, names: list[str], lookahead: bool = False) -> dict[str, Playing]:
        """Each policy, with those of the user's play settings that affect it."""
        made = self._make(names)
        if lookahead and not any(isinstance(policy, AgentPolicy) for policy, _ in made.values()):
            raise LfdError(
                f"--lookahead builds on a run's own player, not on {names[0]}; choose one"
            )
        for name, (policy, changed) in made.items():
            if lookahead and isinstance(policy, AgentPolicy):
                made[name] = Lookahead(policy), changed
        return made

    def _make(self, names: list[str]) -> dict[str, Playing]:
        raise NotImplementedError

    def demonstrations(self) -> tuple[Dataset, list[int]]:
        """A dataset, and those of its episodes that the policies did not train on."""
        raise NotImplementedError

    def training_demonstrations(self) -> tuple[Dataset, list[int]]:
        """A dataset, and those of its episodes that no evaluation starts from."""
        raise NotImplementedError

    def identity(self) -> str:
        """Equal only for policies that are known to play alike."""
        return uuid4().hex

    def keep(self, result: dict[str, Any]) -> None:
        """Store a result with its policy, if that has a home."""


def open_policies(
    run: Any,
    own: type[Agent] | None,
    game: str | None,
    dataset: Dataset | None,
    device: torch.device,
    settings: dict[str, Any],
) -> Policies:
    """It takes from `settings` those that are not the protocol's."""
    play = take_play_settings(settings)
    stated = {name: settings.pop(name) for name in STATED if name in settings}
    if not isinstance(run, str | Path | TrainedPolicy):
        return OutsidePolicies(run, game, dataset, stated, play)
    policies = RunPolicies(run, own, dataset, device, play)
    for name, value in (stated | ({"game": game_id(game)} if game else {})).items():
        if value != (trained := getattr(policies.view, name)):
            fact = "plays" if name == "game" else f"has a {name} of"
            raise LfdError(f"{policies.run.path}: {fact} {trained}, not {value}; leave out {name}=")
    return policies


class RunPolicies(Policies):
    def __init__(
        self,
        run: str | Path | TrainedPolicy,
        own: type[Agent] | None,
        dataset: Dataset | None,
        device: torch.device | str = "cpu",
        play: Mapping[str, Any] | None = None,
    ) -> None:
        self.dataset, self.play = dataset, dict(play or {})
        self.loaded = isinstance(run, TrainedPolicy)
        if isinstance(run, TrainedPolicy):
            self.run, self.agent, first = run._run, run.module, [run.player]
            self.play, frames = run._changed | self.play, run.online_frames
        else:
            self.run, first = Run(run), []
            self.agent, frames = self.run.agent(own).to(device), self.run.config["online_frames"]
        self.view = View.of(self.run.stats)
        self.view.check(dataset)
        if (self.run.path / TAPE).exists():
            self.run.tape()  # a damaged run is refused, but the weights alone can play
        for name in self.agent.players().keys() & {*REFERENCES, "all"}:
            raise LfdError(f"{run}: --player {name} has another meaning; rename the agent's player")
        self.names = [*dict.fromkeys([*first, *self.agent.players(), *REFERENCES])]
        self.facts = {
            "run": str(self.run.path if self.loaded else run),
            "agent": self.run.config["agent"],
            "online_frames": frames,
        }

    def _make(self, names: list[str]) -> dict[str, Playing]:
        agent, changed = with_play_settings(self.agent, names, self.play)
        return {name: (self._policy(agent, name), changed[name]) for name in names}

    def demonstrations(self) -> tuple[Dataset, list[int]]:
        trained_on, dataset = self.run.config["dataset"], self._recordings()
        seen = self.run.trained_on(dataset)
        if seen.all() and dataset.fingerprint == trained_on["fingerprint"]:
            if not trained_on["validation_episodes"]:
                raise LfdError(
                    f"{self.run.path}: held no episode out, so none gives a start; "
                    "use --starts noop, or another --dataset"
                )
            log.warning(
                "%s: has no whole held-out episode, so its starts were trained on", dataset.path
            )
            return dataset, trained_on["validation_episodes"]
        return dataset, dataset.episodes.index[~seen].tolist()

    def training_demonstrations(self) -> tuple[Dataset, list[int]]:
        dataset = self._recordings()
        if not (seen := self.run.trained_on(dataset)).any():
            raise LfdError(
                f"{dataset.path}: the run trained on none of it, so all of it is kept for "
                "evaluations; use --starts noop, or leave out --dataset"
            )
        return dataset, dataset.episodes.index[seen].tolist()

    def identity(self) -> str:
        if self.loaded:
            return super().identity()
        return "".join(file_checksum(self.run.path / name) for name in (CONFIG, MODEL))

    def _recordings(self) -> Dataset:
        """The dataset that was asked for, or else the run's own."""
        path = self.run.config["dataset"]["path"]
        if self.dataset is None and not Path(path).exists():
            raise LfdError(f"{self.run.path}: its dataset {path} is gone; use --dataset")
        dataset = self.dataset or Dataset(path)
        self.view.check(dataset)
        return dataset

    def keep(self, result: dict[str, Any]) -> None:
        if not self.loaded:  # whose weights may have changed since
            self.run.save_evaluation(result)

    def _policy(self, agent: Agent, name: str) -> Policy:
        if name == "random":
            return Random(self.view)
        if name in REFERENCES:
            return Tape(self.view, self.run.tape().tolist() if name == "tape" else ())
        return AgentPolicy(agent, name)


class OutsidePolicies(Policies):
    def __init__(
        self,
        policy: Any,
        game: str | None,
        dataset: Dataset | None,
        stated: Mapping[str, Any],
        play: Mapping[str, Any],
    ) -> None:
        self.function, self.dataset = as_function(policy), dataset
        self.view = _outside_view(self.function, policy, game, dataset, stated)
        for name in play:
            log.warning("%s cannot affect a policy from outside lfd, and is left out", flag(name))
        self.names = ["policy", "random", "noop"]
        name = getattr(policy, "__name__", type(policy).__name__)
        steps = getattr(policy, "num_timesteps", None)  # as Stable-Baselines3 counts
        frames = None if steps is None else int(steps) * self.view.frame_skip
        self.facts = {
            "run": None,
            "agent": name if name.isidentifier() else "policy",
            "online_frames": getattr(policy, "online_frames", frames),
        }

    def _make(self, names: list[str]) -> dict[str, Playing]:
        every = FunctionPolicy(self.view, self.function), Random(self.view), Tape(self.view)
        return {name: (every[self.names.index(name)], {}) for name in names}

    def demonstrations(self) -> tuple[Dataset, list[int]]:
        return self._part("validation")

    def training_demonstrations(self) -> tuple[Dataset, list[int]]:
        return self._part("train")

    def _part(self, name: str) -> tuple[Dataset, list[int]]:
        """As `Transitions` divides the episodes by default."""
        if self.dataset is None:
            raise LfdError("these starts need recordings; pass dataset=")
        spans = splits.part(self.dataset.episodes, name, DataConfig.fold)
        return self.dataset, [span.episode for span in spans]


def _outside_view(
    function: Any, policy: Any, game: str | None, dataset: Dataset | None, stated: Mapping[str, Any]
) -> View:
    """Arguments overrule the policy's attributes, and those the dataset's defaults."""
    own: dict[str, Any] = {name: getattr(policy, name, None) for name in STATED}
    # A stateful policy may well keep its past in an attribute called `history`.
    own = {name: value for name, value in own.items() if isinstance(value, int | str)}
    fixed = {"history": function.history} if function is not policy else {}
    config = DataConfig.plain(stated := own | fixed | dict(stated))
    if fixed and fixed["history"] != stated["history"]:
        raise LfdError(f"the model sees {fixed['history']} pictures at a time; leave out history=")
    if fixed and stated.get("observation", "grey") != "grey":
        raise LfdError("the model sees grey pictures; leave out observation=")
    view = replace(View.of_game(game, dataset, DataConfig.plain({})), **stated)
    view = view.with_sprites(dataset, config)
    count = getattr(function, "num_actions", None) if fixed else None
    for actions in (view.actions, minimal_actions(view.game), range(len(ACTION_NAMES))):
        if count in (None, len(actions)):
            return replace(view, actions=tuple(actions))
    raise LfdError(
        f"the model has {count} actions, and {view.game} has {len(view.actions)}; "
        "name the game that it was trained on"
    )
