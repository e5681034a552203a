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
    "behavioral": "lfd.agents.behavioral:Behavioral",
    "behavioral-hot": "lfd.agents.behavioral_hot:BehavioralHot",
    "behavioral-embedded": "lfd.agents.behavioral_embedded:BehavioralEmbedded",
    "acdqn-lstm": "lfd.agents.acdqn_lstm:AcdqnLstm",
    "rbi": "lfd.agents.rbi:Rbi",
    "dqfd": "lfd.agents.dqfd:Dqfd",
    "c51": "lfd.agents.c51:C51",
    "cql": "lfd.agents.cql:Cql",
    "bcq": "lfd.agents.bcq:Bcq",
    "iql": "lfd.agents.iql:Iql",
    "sac": "lfd.agents.sac:Sac",
}


AUTO = "auto"
"""Its runs open like any agent's, but `lfd.workflows.auto` chooses its settings."""
_HOMES = {AUTO: "lfd.agents.auto:ManyLabels", **AGENTS}


def agent_class(name: str) -> "type[Agent]":
    if name not in _HOMES:
        raise unknown("agent", name, _HOMES)
    return resolve_name(_HOMES[name])


def agent_name(kind: "type[Agent]") -> str:
    """An agent's name in the table, or the class's own for a user's."""
    home = f"{kind.__module__}:{kind.__qualname__}"
    return next((name for name in _HOMES if _HOMES[name] == home), kind.__name__)
