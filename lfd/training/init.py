"""`--init RUN`: start from what another run has learnt."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lfd.agents.base import Agent
from lfd.agents.transfer import inherited, transfer
from lfd.common.errors import LfdError, log
from lfd.common.settings import check_types, field_names, flag
from lfd.data.config import DataConfig
from lfd.nets.fovea import Locator
from lfd.runs.run import Run
from lfd.runs.seen import Seen
from lfd.sprites.model import SpriteModel
from lfd.store import splits
from lfd.store.dataset import Dataset
from lfd.training.config import BUDGETS, Settings, TrainConfig
from lfd.training.presets import observation_for


class Init:
    def __init__(
        self, path: Any, kind: type[Agent], dataset: Dataset, opened: Callable[[Any], Run]
    ) -> None:
        check_types(TrainConfig, {"init": str(path) if isinstance(path, Path) else path})
        self.run, self.kind, self.dataset = opened(path), kind, dataset
        same_class = (own := self.run.config["agent"]) == kind.__name__
        if self.run.config["own_agent"] and not (same_class or "agent_code" in self.run.config):
            raise LfdError(
                f"{path}: was trained with your own class {own}, and only that class can start "
                f"from it; train {own}, or give another --init"
            )
        self.agent = self.run.agent(kind if same_class else None)
        self.same_data = self.run.config["dataset"]["fingerprint"] == dataset.fingerprint

    def layer(self, asked: Mapping[str, Any]) -> dict[str, Any]:
        """The settings to take over, which the user's own then override."""
        known = set(field_names(self.kind.Config)) - {*BUDGETS, "pretrain"}
        layer = {k: x for k, x in inherited(self.agent, self.kind).items() if k in known}
        layer["label"] = self.run.settings["label"]
        steers = self.run.settings.get("steering") and "tilt" not in self.run.config
        if not (steers and self.same_data):  # a strength suits one critic on one dataset
            del layer["steering_strength"]
        if self.same_data and not asked.keys() & {"fold", "held_out"}:
            layer |= {name: self.run.settings.get(name) for name in ("fold", "held_out")}
        layer["observation"] = theirs = self.run.stats.observation
        rate, ours = self._rate(), observation_for([{"observation": theirs}, asked], None)
        if (theirs == "sprites") != (ours == "sprites"):  # no weight fits, so take only the split
            return {name: layer[name] for name in ("fold", "held_out") if name in layer}
        if "ram" in (theirs, ours):
            rate.pop("pooling", None)
        return layer | rate | {"history": self.run.stats.history}

    def sprite_model(self, settings: Settings) -> SpriteModel | None:
        """The other run's sprite model, which its weights need, if the game is the same."""
        fits = self.run.stats.game == self.dataset.game and settings.data.observation == "sprites"
        return self.run.stats.sprite_model if fits else None

    def unseen_split(self, settings: Settings) -> Settings:
        """Hold out nothing that the other run was trained on."""
        data, episodes, theirs = settings.data, self.dataset.episodes, self.run.settings
        by_fold = data.held_out is None and theirs.get("held_out") is None
        if self.same_data and by_fold and data.fold == theirs["fold"]:
            return settings  # the same split, even where it cuts through an episode
        seen = self.run.trained_on(self.dataset)
        held_out = [span.episode for span in data.split(episodes)[1]]
        if not (used := [episode for episode in held_out if seen[episode]]):
            return settings
        cause = f"{self.run.path} was trained on episode {splits.in_words(used)}"
        if data.held_out is not None:
            raise LfdError(f"--held-out: {cause}; hold out others")
        clean = [episode for episode in held_out if not seen[episode]]
        if not clean and seen.any() and len(held_out) < len(episodes):
            clean = episodes.index[~seen & ~episodes["correction"]][: len(held_out)].tolist()
        log.warning("%s, so this run holds out %s", cause, splits.in_words(clean) or "nothing")
        return replace(settings, data=replace(data, held_out=tuple(clean)))

    def start(self, agent: Agent) -> dict[str, Any]:
        """Give `agent` the weights that fit. Returns the `init` entry of `config.json`."""
        steers = self.run.settings.get("steering") and agent.stats.game == self.run.stats.game
        if steers and type(agent) is not type(self.agent):
            log.warning("%s: its clone is taken, but not its steering", self.run.path)
        origin = {name: self.run.config[name] for name in ("agent", "id")}
        return origin | {"weights": self.run._played, "fresh": transfer(self.agent, agent)}

    def seen(self) -> Seen:
        """What the other run learnt from. Under `--keep best`, its held-out episodes too."""
        seen = self.run.seen(self.dataset)
        if self.run.settings["keep"] != "best":
            return seen
        here = (chose := Seen(seen.spared)).among(self.dataset)
        return seen | chose | Seen.of(self.dataset, here.index[here], ())

    def gave_locator(self, agent: Agent) -> bool:
        """Whether `start` has copied a fovea's locator that was trained on this game."""
        ours, theirs = (
            [part.usual for part in each.modules() if isinstance(part, Locator)]
            for each in (agent, self.agent)
        )
        same_game = agent.stats.game == self.run.stats.game
        return same_game and any(own.any() and own.equal(x) for own in ours[:1] for x in theirs)

    def _rate(self) -> dict[str, Any]:
        """The frame skip and the pooling, each if the dataset can give it."""
        rate, episodes = {}, self.dataset.episodes
        DataConfig.plain({}).rate(episodes, self.dataset.path)
        for name in ("frame_skip", "pooling"):
            value = getattr(self.run.stats, name)
            with suppress(LfdError):
                DataConfig.plain({name: value}).rate(episodes, self.dataset.path)
                rate[name] = value
            if name not in rate:
                log.warning(
                    "%s cannot give the %s %s of %s, so its network's input will differ",
                    *(self.dataset.path, flag(name), value, self.run.path),
                )
        return rate
