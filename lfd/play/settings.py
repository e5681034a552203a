"""Play a trained agent under other play settings than its run's."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from lfd.agents.base import Agent
from lfd.agents.players import PlaySettings
from lfd.common.errors import log
from lfd.common.settings import check_names, check_types, field_names, flag


def take_play_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove the play settings from a user's settings, and give them."""
    return {name: settings.pop(name) for name in field_names(PlaySettings) if name in settings}


def with_play_settings(
    agent: Agent, players: Sequence[str], settings: Mapping[str, Any]
) -> tuple[Agent, dict[str, dict[str, Any]]]:
    """An agent with the same weights, and for each player the settings that can affect it."""
    check_names(settings, PlaySettings)
    settings = check_types(PlaySettings, {k: x for k, x in settings.items() if x is not None})
    agent = copy(agent)
    agent.config = replace(agent.config, **settings)
    read = {p: agent._play_settings(p) if p in agent.players() else () for p in players}
    for name in settings:
        if not any(name in some for some in read.values()):
            log.warning("%s cannot affect %s, and is left out", flag(name), " or ".join(players))
    return agent, {p: {n: v for n, v in settings.items() if n in read[p]} for p in players}
