"""The policies that an evaluation chooses among: a run's, or one from outside, and references."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import torch

from lfd.agents.base import Agent
from lfd.atari.games import game_id
from lfd.common.errors import LfdError, log, unknown
from lfd.common.files import file_checksum
from lfd.common.settings import flag
from lfd.data.config import DataConfig
from lfd.inference import TrainedPolicy
from lfd.play.lookahead import Lookahead
from lfd.play.outside import FunctionPolicy, ModelPolicy, env_attribute, trained_view
from lfd.play.policies import AgentPolicy, Policy, Random, Tape
from lfd.play.settings import take_play_settings, with_play_settings
from lfd.play.starts import episodes_of
from lfd.play.view import View
from lfd.results.scores import REFERENCES
from lfd.runs.config import CONFIG, MODEL, TAPE
from lfd.runs.run import Run
from lfd.runs.seen import Seen
from lfd.store.dataset import Dataset

STATED = ("history", "frame_skip", "pooling", "observation")
"""What a policy from outside may say of the observations that it expects."""
Playing = tuple[Policy, dict[str, Any]]
"""A policy, with those of the user's play settings that affect it."""


class Policies:
    view: View
    names: list[str]
    """The first is the default."""
    facts: dict[str, Any]
    """What each result says of where the policies came from."""
    device = torch.device("cpu")

    def chosen(self, player: str | None) -> list[str]:
        """The names that `--player` stands for."""
        if player is not None and player not in (*self.names, "all"):
            raise unknown("player", player, [*self.names, "all"])
        return list(self.names) if player == "all" else [player or self.names[0]]

    def make(self, names: list[str], lookahead: bool = False) -> dict[str, Playing]:
        made = self._make(names)
        ahead = {
            name: (Lookahead(policy), changed)
            for name, (policy, changed) in made.items()
            if lookahead and isinstance(policy, AgentPolicy)
        }
        if lookahead and not ahead:
            raise LfdError(f"--lookahead needs a run's own player, not {names[0]}")
        return made | ahead

    def demonstrations(self) -> tuple[Dataset, list[int]]:
        """A dataset, and those of its episodes that neither trained nor chose the policies."""
        dataset, seen = self._seen()
        if seen.all():
            raise LfdError(
                f"{dataset.path}: no whole episode of it was held out from training and from "
                "--keep best, so none gives a start; use --starts noop, or another --dataset"
            )
        return dataset, seen.index[~seen].tolist()

    def training_demonstrations(self) -> tuple[Dataset, list[int]]:
        """A dataset, and those of its episodes that no evaluation starts from."""
        dataset, seen = self._seen()
        if not seen.any():
            raise LfdError(
                f"{dataset.path}: the run trained on none of it, so all of it is kept for "
                "evaluations; use --starts noop, or leave out --dataset"
            )
        return dataset, seen.index[seen].tolist()

    def identity(self) -> str:
        """Equal only for policies that are known to play alike."""
        return uuid4().hex

    def keep(self, result: dict[str, Any]) -> None:
        """Store a result with its run, if it has one."""

    def _make(self, names: list[str]) -> dict[str, Playing]:
        raise NotImplementedError

    def _seen(self) -> tuple[Dataset, pd.Series]:
        """The dataset of starts, and for each episode whether it trained or chose the policies."""
        raise NotImplementedError


def open_policies(
    run: Any,
    own: type[Agent] | None,
    game: str | None,
    dataset: Dataset | None,
    device: torch.device,
    settings: dict[str, Any],
) -> Policies:
    """It removes from `settings` those that are not the protocol's."""
    play = take_play_settings(settings)
    stated = {name: settings.pop(name) for name in STATED if name in settings}
    stated |= {"game": game_id(game)} if game else {}
    if not isinstance(run, str | Path | TrainedPolicy):
        return OutsidePolicies(run, dataset, stated, play)
    policies = RunPolicies(run, own, dataset, device, play)
    for name, value in stated.items():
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
        self.view, self.device = View.of(self.run.stats), next(self.agent.parameters()).device
        self.view.check(dataset)
        if (self.run.path / TAPE).exists():
            self.run.tape()  # a damaged run is refused, but the weights alone can play
        for name in self.agent.players().keys() & {*REFERENCES, "all"}:
            raise LfdError(f"{run}: --player {name} has another meaning; rename the agent's player")
        self.names = [*dict.fromkeys([*first, *self.agent.players(), *REFERENCES])]
        path = str(self.run.path if self.loaded else run)
        self.facts = {"run": path, "agent": self.run.config["agent"], "online_frames": frames}

    def identity(self) -> str:
        if self.loaded:
            return super().identity()
        return "".join(file_checksum(self.run.path / name) for name in (CONFIG, MODEL))

    def keep(self, result: dict[str, Any]) -> None:
        if not self.loaded:  # a loaded policy's weights may have changed
            self.run.save_evaluation(result)

    def _make(self, names: list[str]) -> dict[str, Playing]:
        agent, changed = with_play_settings(self.agent, names, self.play)
        return {name: (self._policy(agent, name), changed[name]) for name in names}

    def _policy(self, agent: Agent, name: str) -> Policy:
        if name == "random":
            return Random(self.view)
        if name in REFERENCES:
            return Tape(self.view, self.run.tape().tolist() if name == "tape" else ())
        return AgentPolicy(agent, name)

    def _seen(self) -> tuple[Dataset, pd.Series]:
        own = self.run.config["dataset"]
        if self.dataset is None and not Path(own["path"]).exists():
            raise LfdError(f"{self.run.path}: its dataset {own['path']} is gone; use --dataset")
        dataset = self.dataset or Dataset(own["path"])
        self.view.check(dataset)
        seen = self.run.trained_on(dataset)
        if self.run.settings.get("keep") == "best":  # the held-out episodes chose the weights
            chose = Seen(self.run.seen(dataset).spared)
            with suppress(LfdError):  # their marks also find them in another import
                found = chose.among(original := Dataset(own["path"]))
                chose |= Seen.of(original, found.index[found], ())
            seen |= chose.among(dataset)
        return dataset, seen


class OutsidePolicies(Policies):
    """Arguments overrule a function's attributes, and those the dataset's defaults."""

    def __init__(
        self, source: Any, dataset: Dataset | None, stated: dict[str, Any], play: Mapping[str, Any]
    ) -> None:
        self.source, self.dataset = source, dataset
        is_model = hasattr(source, "predict") and hasattr(source, "observation_space")
        if not (is_model or callable(source)):
            raise LfdError(
                f"run is of type {type(source).__name__}; pass a run's folder, a function from an "
                "observation to an action, or a model of Stable-Baselines3"
            )
        own = {name: getattr(source, name, None) for name in STATED}
        # A stateful policy may well keep its past in an attribute called `history`.
        own = {k: np.array(x).item() for k, x in own.items() if isinstance(x, Integral | str)}
        trained = trained_view(source, own | stated) if is_model else {}
        stated = trained | own | stated
        config = DataConfig.plain(stated)
        view = View.of_game(stated.get("game"), dataset, DataConfig.plain({}))
        view = replace(view, **stated)
        view = view.with_sprites(dataset, config, view.sprite_model)
        self.policy = (ModelPolicy if is_model else FunctionPolicy)(view, source)
        self.view = replace(view, actions=self.policy.view.actions)
        self.view.check(dataset)
        if trained.get("game", view.game) != view.game:
            raise LfdError(f"the model was trained on {trained['game']}; leave out game=")
        for name in play:
            log.warning("%s cannot affect a policy from outside lfd, and is left out", flag(name))
        self.names = ["policy", "random", "noop"]
        name = getattr(source, "__name__", type(source).__name__)
        steps = getattr(source, "num_timesteps", None)  # as Stable-Baselines3 counts
        frames = None if steps is None else int(steps) * view.frame_skip
        self.facts = {
            "run": None,
            "agent": name if name.isidentifier() else "policy",
            "online_frames": getattr(source, "online_frames", frames),
        }

    def _make(self, names: list[str]) -> dict[str, Playing]:
        every = self.policy, Random(self.view), Tape(self.view)
        return {name: (every[self.names.index(name)], {}) for name in names}

    def _seen(self) -> tuple[Dataset, pd.Series]:
        """What `Transitions` trains on by default, and what a model's `HybridEnv` opened from."""
        if self.dataset is None:
            raise LfdError("these starts need recordings; pass dataset=")
        episodes = self.dataset.episodes
        seen = episodes["digest"].isin(env_attribute(self.source, "_digests") or ())
        return self.dataset, seen | episodes.index.isin(episodes_of(self.dataset, "train", {}))
