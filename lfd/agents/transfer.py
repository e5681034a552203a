"""Start one agent from what another has learnt."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent, AgentConfig
from lfd.agents.parts.steering import Steering
from lfd.agents.players import log_prior
from lfd.common.settings import field_names
from lfd.nets import Encoder, Frozen, Target


def inherited(source: Agent, kind: type[Agent]) -> dict[str, Any]:
    """The settings under which a `kind` can copy the most weights of `source`, and plays alike."""
    settings = asdict(source.config) | {"auxiliary": ()}  # they are a way to train, not to play
    if type(source) is kind:
        return settings
    if encoders := _encoders(source):
        settings["features"] = encoders[0].features
    return {name: settings[name] for name in field_names(AgentConfig)}


@torch.no_grad()
def transfer(source: Agent, target: Agent) -> list[str]:
    """Copy all that fits, and name the parts of `target` that start afresh.

    Every encoder starts as the source's first. In the same game, every policy head starts as the
    source's clone; and an agent of the same class also takes whatever has the same name and shape.
    Where the source steers a clone, that clone is the one copied.
    """
    same_game = source.stats.game == target.stats.game
    encoders, clones = _encoders(source), source._policy_heads()
    if steering := getattr(source, "steering", None):
        encoders, clones = ([part] for part in steering.clone_parts())
    copied: set[Tensor] = set()
    for encoder in _encoders(target):
        for trained in encoders[:1]:
            copied |= _copy(trained, encoder)
    steered = [part for part in target.children() if isinstance(part, Steering)]
    heads = []
    if same_game and copied:
        for head in [*target._policy_heads(), *(part.head for part in steered)]:
            for clone in clones[:1]:
                copied |= (done := _copy(clone, head))
                heads += [head] if done else []
    if same_game and type(source) is type(target):
        theirs = dict(source.named_modules())
        for name, part in _parts(target).items():
            if name in theirs and not name.startswith("steering."):  # that is set above
                copied |= _copy(theirs[name], part)
    for head in heads:  # the two divide by other frequencies, and should still play alike
        gap = log_prior(target._frequencies) - log_prior(source._frequencies)
        head.bias.add_(gap, alpha=target.config.prior_correction)
    for part in steered:
        part.frozen = target.config.frozen_clone and part.head.weight in copied  # type: ignore[attr-defined]
    for module in target.modules():
        if isinstance(module, Target):
            module.update()
    if tuning := getattr(target, "tuning", None):  # by default, `go_online` copies the critic
        copied |= {*tuning.parameters()}
        if same_game and type(source) is type(target) and hasattr(source, "tuning"):
            _copy(source.get_submodule("tuning"), tuning)
    return [
        name
        for name, part in _parts(target).items()
        if any(weights.requires_grad and weights not in copied for weights in part.parameters())
    ]


def _parts(module: nn.Module, prefix: str = "") -> dict[str, nn.Module]:
    """Whole encoders, and the single layers outside them, by name; but no frozen network."""
    parts = {}
    for name, child in module.named_children():
        if isinstance(child, Encoder) or list(child.parameters(recurse=False)):
            parts[prefix + name] = child
        elif not isinstance(child, Frozen):
            parts |= _parts(child, f"{prefix}{name}.")
    return parts


def _encoders(agent: Agent) -> list[Encoder]:
    return [part for part in _parts(agent).values() if isinstance(part, Encoder)]


def _copy(source: nn.Module, target: nn.Module) -> set[Tensor]:
    """All of a part, or nothing. Gives the parameters that were set."""
    theirs, ours = (
        {name: tensor.shape for name, tensor in part.state_dict().items()}
        for part in (source, target)
    )
    if theirs != ours:
        return set()
    target.load_state_dict(source.state_dict())
    return set(target.parameters())
