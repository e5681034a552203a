"""Offline learning from human Atari demonstrations.

The names below, and those of `lfd.agents` and `lfd.data`, are public. Each is imported when first
used, so that reading data never waits for torch.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lfd.agents.base import Agent as Agent
    from lfd.agents.base import AgentConfig as AgentConfig
    from lfd.agents.base import LossOutput as LossOutput
    from lfd.agents.base import Value as Value
    from lfd.agents.players import RecurrentPlayer as RecurrentPlayer
    from lfd.batch import Ahead as Ahead
    from lfd.batch import Batch as Batch
    from lfd.batch import DataStats as DataStats
    from lfd.batch import Needs as Needs
    from lfd.commands.demo import demo as demo
    from lfd.common.errors import LfdError as LfdError
    from lfd.envs import HybridEnv as HybridEnv
    from lfd.envs import PolicyWrapper as PolicyWrapper
    from lfd.formats.fetch import fetch as fetch
    from lfd.inference import TrainedPolicy as TrainedPolicy
    from lfd.inference import load as load
    from lfd.recorder.collect import collect as collect
    from lfd.recorder.record import record as record
    from lfd.results.compare import compare as compare
    from lfd.results.compare import compare_policies as compare_policies
    from lfd.results.estimate import estimate as estimate
    from lfd.results.evaluate import evaluate as evaluate
    from lfd.results.report import report as report
    from lfd.results.sweep import sweep as sweep
    from lfd.runs.export import export as export
    from lfd.runs.info import info as info
    from lfd.runs.info import verify as verify
    from lfd.store.preprocess import preprocess as preprocess
    from lfd.training.train import train as train
    from lfd.training.trainer import Callback as Callback

__version__ = "0.1.0"

# The imports above, which only type checkers run, also say where each name is found.
_HOMES = {
    node.names[0].name: str(node.module)
    for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(node, ast.ImportFrom) and node.names[0].asname
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("agents", "data"):
        return import_module(f"lfd.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'lfd' has no attribute {name!r}")
    found = getattr(import_module(_HOMES[name]), name)
    if not isinstance(found, type):
        found = import_module("lfd.common.settings").checked(found)
        found.__module__, globals()[name] = __name__, found  # where pickle will look for it
    return found


def __dir__() -> list[str]:
    return sorted([*__all__, "agents", "data"])
