"""One file for each agent. A new one is a subclass of `Agent` and a line in each table."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from lfd.common.errors import unknown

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
    "td3-bc": "lfd.agents.td3_bc:Td3Bc",
    "decision-transformer": "lfd.agents.decision_transformer:DecisionTransformer",
    "ppo": "lfd.agents.ppo:Ppo",
}


AUTO = "auto"
"""No agent itself: `lfd.training.auto` chooses one for the data."""

SUMMARIES = {
    AUTO: "start here: the agent that suits the data best, with no online frame",
    "bc": "behavioural cloning: predicts the demonstrator's action from the screen",
    "detached": "learns the demonstrator's policy and values, then improves by actor and critic",
    "behavioral-dist": "learns distributions of returns, and policies that seek high ones",
    "lfd-dqn": "Q-learning by temporal differences, with a choice of heads and targets",
    "behavioral": "a policy, values and a model of the next step, on one encoder",
    "behavioral-hot": "behavioral with gated action codes, and values of the whole game",
    "behavioral-embedded": "detached on distributions, with actions as three axes",
    "acdqn-lstm": "detached over options: when to change keys, and to which",
    "rbi": "rerouted behaviour improvement: shifts a clone towards higher values, within bounds",
    "dqfd": "deep Q-learning from demonstrations: the demonstrator's action leads by a margin",
    "c51": "categorical Q-learning of whole distributions of returns",
    "cql": "conservative Q-learning: pushes down the values of actions not taken",
    "bcq": "batch-constrained Q-learning, among the actions that a clone finds likely",
    "iql": "implicit Q-learning: cloning weighted by the values of the better actions",
    "sac": "soft actor-critic, with a penalty on novel actions",
    "td3-bc": "an actor that climbs twin critics, held to the data by cloning",
    "decision-transformer": "clones given the game's score, and plays for a --target-return",
    "ppo": "improves a clone by playing in the emulator, for points or to imitate",
}
"""For `lfd train --help`, which imports no agent."""


def agent_class(name: str) -> "type[Agent]":
    if name not in AGENTS:
        raise unknown("agent", name, SUMMARIES)
    return resolve_name(AGENTS[name])


def agent_name(kind: "type[Agent]") -> str:
    """An agent's name in the table, or the class's own for a user's."""
    home = f"{kind.__module__}:{kind.__qualname__}"
    return next((name for name in AGENTS if AGENTS[name] == home), kind.__name__)


def is_built_in(kind: "type[Agent]") -> bool:
    """Whether it is one of the table's, or extends one."""
    return any(f"{base.__module__}:{base.__qualname__}" in AGENTS.values() for base in kind.__mro__)
