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
from lfd.agents.players import PlaySettings
from lfd.atari.games import game_id
from lfd.common.errors import LfdError, log, unknown
from lfd.common.files import file_checksum
from lfd.common.settings import check_value, field_names, flag
from lfd.data.config import DataConfig
from lfd.inference import TrainedPolicy
from lfd.play.lookahead import BUDGET, Lookahead
from lfd.play.outside import FunctionPolicy, ModelPolicy, env_attribute, trained_view
from lfd.play.policies import AgentPolicy, Policy, Random, Tape, with_play_settings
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
    """A run's players or a policy from outside lfd, and the reference players."""

    view: View
    names: list[str]
    """The first is the default."""
    facts: dict[str, Any]
    """What each result says of where the policies came from."""
    agent: Agent
    run: Run | None = None
    stored: Run | None = None
    """The run, if it plays its saved weights. Those of a loaded policy may have changed."""
    device = torch.device("cpu")

    def __init__(
        self,
        source: Any,
        own: type[Agent] | None,
        game: str | None,
        dataset: Dataset | None,
        device: torch.device,
        settings: dict[str, Any],
        trust_code: bool = False,
    ) -> None:
        """It removes from `settings` those that are not the protocol's."""
        self.source, self.dataset, self.marks = source, dataset, dict[str, Any]()
        self.play = {x: settings.pop(x) for x in field_names(PlaySettings) if x in settings}
        stated = {name: settings.pop(name) for name in STATED if name in settings}
        stated |= {"game": game_id(game)} if game else {}
        if isinstance(source, TrainedPolicy):
            self._open_run(source._run, source.module, stated)
            self.names.sort(key=lambda name: name != source.player)
            self.play, self.facts["online_frames"] = (
                source._changed | self.play,
                source.online_frames,
            )
        elif isinstance(source, str | Path):
            self.stored = Run(source, trust_code)
            self._open_run(self.stored, self.stored.agent(own).to(device), stated)
            self.facts["run"] = str(source)
            if edits := self.stored.edits(own):
                log.warning("%s: was trained with another version of this class", source)
                self.marks = {"edited_class": edits[:8]}
        else:
            self._open_outside(source, stated)
        self.view.check(dataset)

    def chosen(self, player: str | None) -> list[str]:
        """The names that `--player` stands for."""
        if player is not None and player not in (*self.names, "all"):
            raise unknown("player", player, [*self.names, "all"])
        return list(self.names) if player == "all" else [player or self.names[0]]

    def make(
        self, names: list[str], lookahead: bool = False, budget: int = BUDGET
    ) -> dict[str, Playing]:
        check_value("lookahead_budget", budget, 1, 10**5)
        if budget != BUDGET and not lookahead:
            raise LfdError("--lookahead-budget is for a player that looks ahead; add --lookahead")
        if lookahead and not (self.run and set(names) - set(REFERENCES)):
            raise LfdError(f"--lookahead needs a run's own player, not {names[0]}")
        changed: dict[str, dict[str, Any]] = {}
        if self.run:
            self.agent, settings = with_play_settings(self.agent, names, self.play)
            # These give a player a label of its own, so that it replaces no other's score.
            marks = self.marks | ({"lookahead_budget": budget} if budget != BUDGET else {})
            changed = {name: x | marks for name, x in settings.items() if name not in REFERENCES}
        return {x: (self._policy(x, budget * lookahead), changed.get(x, {})) for x in names}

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
        if self.stored is None:
            return uuid4().hex
        return "".join(file_checksum(self.stored.path / name) for name in (CONFIG, MODEL))

    def _open_run(self, run: Run, agent: Agent, stated: Mapping[str, Any]) -> None:
        self.run, self.agent, self.view = run, agent, View.of(run.stats)
        self.device, self.names = next(agent.parameters()).device, [*agent.players(), *REFERENCES]
        self.facts = {"run": str(run.path)} | {x: run.config[x] for x in ("agent", "online_frames")}
        if (run.path / TAPE).exists():
            run.tape()  # a damaged run is refused, but the weights alone can play
        for name in agent.players().keys() & {*REFERENCES, "all"}:
            raise LfdError(
                f"{run.path}: --player {name} has another meaning; rename the agent's player"
            )
        for name, value in stated.items():
            if value != (trained := getattr(self.view, name)):
                fact = "plays" if name == "game" else f"has a {name} of"
                raise LfdError(f"{run.path}: {fact} {trained}, not {value}; leave out {name}=")

    def _open_outside(self, source: Any, stated: dict[str, Any]) -> None:
        """Arguments overrule a function's attributes, and those the dataset's defaults."""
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
        config = DataConfig.plain(stated := trained | own | stated)
        view = View.of_game(stated.get("game"), self.dataset, DataConfig.plain({}))
        view = replace(replace(view, history=config.history), **stated)
        view = view.with_sprites(self.dataset, config, view.sprite_model)
        self.outside = (ModelPolicy if is_model else FunctionPolicy)(view, source)
        self.view = replace(view, actions=self.outside.view.actions)
        if trained.get("game", view.game) != view.game:
            raise LfdError(f"the model was trained on {trained['game']}; leave out game=")
        for name in self.play:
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

    def _policy(self, name: str, budget: int) -> Policy:
        if name == "random":
            return Random(self.view)
        if name in REFERENCES:
            return Tape(self.view, self.run.tape().tolist() if self.run and name == "tape" else ())
        if self.run is None:
            return self.outside
        policy = AgentPolicy(self.agent, name)
        return Lookahead(policy, budget) if budget else policy

    def _seen(self) -> tuple[Dataset, pd.Series]:
        """The dataset of starts, and for each episode whether it trained or chose the policies."""
        if self.run:
            return _seen_by(self.run, self.dataset)
        if self.dataset is None:
            raise LfdError("these starts need recordings; pass dataset=")
        # What a model's `HybridEnv` opened from, and what `Transitions` trains on by default.
        episodes = self.dataset.episodes
        seen = episodes["digest"].isin(env_attribute(self.source, "_digests") or ())
        return self.dataset, seen | episodes.index.isin(episodes_of(self.dataset, "train", {}))


def _seen_by(run: Run, dataset: Dataset | None) -> tuple[Dataset, pd.Series]:
    path = run.config["dataset"]["path"]
    if dataset is None and not Path(path).exists():
        raise LfdError(f"{run.path}: its dataset {path} is gone; use --dataset")
    View.of(run.stats).check(dataset := dataset or Dataset(path))
    known, own = run.seen(dataset), dataset
    with suppress(LfdError):
        own = Dataset(path)
    seen, seen_of_own = known.among(dataset), known.among(own)
    if run.settings["keep"] == "best":  # the held-out episodes chose the weights
        chose = (spared := Seen(known.spared)).among(own)
        # Their marks also find them in another import.
        seen |= (spared | Seen.of(own, chose.index[chose], ())).among(dataset)
        seen_of_own |= chose
    # A collected game that opens with a demonstration has taught that opening.
    for game in own.episodes[seen_of_own & own.episodes["collected"]].itertuples():
        number = str(game.chain).removeprefix("opening ")
        if number.isdecimal() and (episode := int(number)) in seen.index[~seen]:
            replayed = own.keys(game.episode)[: int(game.frames - game.collected_frames)]
            opening = replayed.tobytes().lstrip(b"\0")  # open-loop starts add no-ops
            recorded = dataset.keys(episode).tobytes().lstrip(b"\0")
            seen[episode] = bool(opening) and recorded.startswith(opening)
    return dataset, seen
