"""One file for each agent. A new one is a subclass of `Agent` and a line in AGENTS."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from lfd.errors import unknown

if TYPE_CHECKING:
    from lfd.agents.base import Agent

AGENTS = {
    "bc": "lfd.agents.bc:Cloning",
    "detached": "lfd.agents.detached:Detached",
    "behavioral-dist": "lfd.agents.behavioral_dist:BehavioralDist",
    "lfd-dqn": "lfd.agents.lfd_dqn:LfdDqn",
}


def agent_class(name: str) -> "type[Agent]":
    if name not in AGENTS:
        raise unknown("agent", name, AGENTS)
    return resolve_name(AGENTS[name])
