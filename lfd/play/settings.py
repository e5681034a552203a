"""Play a trained agent under other play settings than its run's."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, get_type_hints

import torch

from lfd.agents.base import Agent
from lfd.agents.players import PlaySettings
from lfd.common.errors import log
from lfd.common.settings import build, check_names, field_names, flag


def take_play_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove the play settings from a user's settings, and give them."""
    return {name: settings.pop(name) for name in field_names(PlaySettings) if name in settings}


def with_play_settings(
    agent: Agent, players: Sequence[str], settings: Mapping[str, Any]
) -> tuple[Agent, dict[str, dict[str, Any]]]:
    """An agent with the same weights, and for each player the settings that can affect it."""
    check_names(settings, PlaySettings)
    build(PlaySettings, settings)
    # So that a temperature of 1 and one of 1.0 are recorded alike.
    kinds = get_type_hints(PlaySettings) | {"target_return": float}
    settings = {name: kinds[name](x) for name, x in settings.items() if x is not None}
    agent = copy(agent)
    agent.config = replace(agent.config, **settings)
    read = {player: _settings_read(agent, player) if settings else set() for player in players}
    for name in settings:
        if not any(name in some for some in read.values()):
            log.warning("%s cannot affect %s, and is left out", flag(name), " or ".join(players))
    return agent, {p: {n: v for n, v in settings.items() if n in read[p]} for p in players}


@torch.inference_mode()
def _settings_read(agent: Agent, player: str) -> set[str]:
    """Found by watching one decision, so it holds for a user's own players too."""
    if player not in agent.players():
        return set()
    read: set[str] = set()

    def noting(config: Any, name: str) -> Any:
        read.add(name)
        return object.__getattribute__(config, name)

    watched, device = copy(agent), next(agent.parameters()).device
    watched.config = type("Watched", (type(agent.config),), {"__getattribute__": noting})(
        **{name: getattr(agent.config, name) for name in field_names(agent.config)}
    )
    read.clear()
    pictures = torch.zeros(1, *agent.stats.observation_shape, dtype=torch.uint8, device=device)
    past = torch.zeros(1, agent._remembered(), dtype=torch.int64, device=device)
    watched.players()[player](pictures, past)
    return read
