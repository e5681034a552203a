"""One file for each agent. A new one is a subclass of `Agent` and a line in AGENTS."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from lfd.errors import unknown

if TYPE_CHECKING:
    from lfd.agents.base import Agent

AGENTS = {
    "bc": "lfd.agents.bc:Cloning",
}


def agent_class(name: str) -> "type[Agent]":
    if name not in AGENTS:
        raise unknown("agent", name, AGENTS)
    return resolve_name(AGENTS[name])
