"""The built-in agents. A new one is a subclass of `Agent`, and a line in `AGENTS`.

Their classes are public, to subclass: `from lfd.agents import Cloning`.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from lfd.common.errors import unknown

if TYPE_CHECKING:
    from lfd.agents.base import Agent

AUTO = "auto"
"""Not an agent itself: `lfd.training.auto` chooses one for the data."""
AGENTS = {
    "bc": "behavioural cloning: predicts the demonstrator's action from the screen",
    "detached": "learns the demonstrator's policy and values, then improves by actor and critic",
    "behavioral-dist": "learns distributions of returns, and policies that seek high ones",
    "lfd-dqn": "Q-learning by temporal differences, with a choice of heads and targets",
    "behavioral": "a policy, values and a model of the next step, on one encoder",
    "behavioral-hot": "behavioral with gated action codes, and values of the whole game",
    "behavioral-embedded": "detached on distributions, with actions as three axes",
    "acdqn-lstm": "detached over options: when to change the action, and to which",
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
"""Each name's summary. The agent `td3-bc` is the class `Td3Bc` of td3_bc.py, and so on."""
SUMMARIES = {AUTO: "start here: the agent that suits the data best, with no online frame"} | AGENTS
"""For `lfd train --help`, which imports no agent."""


def _home(name: str) -> str:
    kind = "Cloning" if name == "bc" else name.title().replace("-", "")
    return f"{__name__}.{name.replace('-', '_')}:{kind}"


_HOMES = {home.partition(":")[2]: home for home in map(_home, AGENTS)}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> "type[Agent]":
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(_HOMES[name])


def agent_class(name: str) -> "type[Agent]":
    if name not in AGENTS:
        raise unknown("agent", name, SUMMARIES)
    return resolve_name(_home(name))


def agent_name(kind: type) -> str:
    """An agent's name in the table, or the class's own for a user's."""
    return _built_in_name(kind) or kind.__name__


def is_built_in(kind: type) -> bool:
    """Whether it is one of the table's, or extends one."""
    return any(map(_built_in_name, kind.__mro__))


def _built_in_name(kind: type) -> str | None:
    home = f"{kind.__module__}:{kind.__qualname__}"
    return next((name for name in AGENTS if _home(name) == home), None)
