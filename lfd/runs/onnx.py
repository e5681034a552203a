"""A run's player as an ONNX model that describes its own input and output."""

import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lfd.agents.base import Agent
from lfd.agents.players import RecurrentPlayer
from lfd.atari.actions import ACTION_NAMES
from lfd.batch import DataStats
from lfd.common.errors import LfdError, import_extra, reading, short_of_memory
from lfd.common.files import atomic, check_version
from lfd.runs.run import Run, own_player
from lfd.sprites.model import SpriteModel

FORMAT_VERSION = 1
RESIZE = "resize to 84x84 by area averaging (OpenCV's INTER_AREA)"
POOLINGS = {
    "none": f"take the step's last frame in ALE's grey, and {RESIZE}",
    "max": f"take the step's last two frames in ALE's grey, {RESIZE}, then take their maximum; "
    "Gymnasium's AtariPreprocessing takes it first, and gives other pixels",
    "max-raw": f"take the maximum of the step's last two frames in ALE's grey, then {RESIZE}, "
    "as Gymnasium's AtariPreprocessing does",
}
SPRITES = (
    "let lfd.PolicyWrapper(env, this file) find the sprites on ALE's screen, by `sprite_model`. A "
    "row is a sprite's kind, colour, left, right, top, bottom, fill, move across, move down, and "
    "0. The first row is the avatar, and a row of zeros is empty"
)


class _Playing(nn.Module):
    def __init__(self, agent: Agent, player: str, inputs: list[str]) -> None:
        super().__init__()
        self.agent, self.player, self.inputs = agent, player, inputs

    def forward(self, tensors: list[Tensor]) -> dict[str, Tensor]:
        inputs = dict(zip(self.inputs, tensors, strict=True))
        observations, player = inputs["observations"], self.agent.players()[self.player]
        none = observations.new_zeros((observations.shape[0], 0), dtype=torch.int64)
        past = inputs.get("past_actions", none)
        if isinstance(player, RecurrentPlayer):
            state = player.update(inputs["state"], observations, past)
            outputs = {"probabilities": player.act(state, past), "next_state": state}
        else:
            outputs = {"probabilities": player(observations, past)}
        values = list(self.agent.values(observations, past).values())
        return outputs | ({"value": values[0].mean} if values else {})


def export_onnx(
    run: Path,
    out: Path,
    player: str | None = None,
    agent: type | None = None,
    trust_code: bool = False,
) -> dict[str, Any]:
    """Write one of the run's players, by default its first. Gives what the model says of itself."""
    import_extra("onnxscript", "onnx")
    trained = Run(run, trust_code).agent(agent)
    player = own_player(trained, player)
    # A batch of two, since a size of one would be fixed in the graph.
    shape = 2, *trained.stats.observation_shape
    example = {"observations": torch.zeros(shape, dtype=torch.uint8)}
    if past := trained._remembered():
        example["past_actions"] = torch.zeros(2, past, dtype=torch.int64)
    if isinstance(recurrent := trained.players()[player], RecurrentPlayer):
        example["state"] = torch.stack([recurrent.initial_state] * 2)
    model, tensors = _Playing(trained, player, [*example]).eval(), [*example.values()]
    facts = _describe(trained, player, model(tensors))
    if short_of_memory():  # the tracer takes up to 100 MB, and may crash if it runs out
        raise MemoryError
    try:
        program = _trace(model, tensors, facts)
    except torch.onnx.OnnxExporterError as error:
        if short_of_memory():
            raise MemoryError from error
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise LfdError(
            f"{run}: torch cannot trace the player {player} ({cause}); choose another --player"
        ) from error
    fitted = trained.stats.sprite_model
    program.model.metadata_props["lfd"] = json.dumps(
        {"format_version": FORMAT_VERSION, **facts, "sprite_model": fitted and asdict(fitted)}
    )
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this computer
    with atomic(out) as temporary:
        temporary.write_bytes(program.model_proto.SerializeToString())
    return {"path": str(out), "format": "onnx", **facts}


def read_metadata(path: Path) -> dict[str, Any]:
    """What `export_onnx` stored, with `actions` and `sprite_model` as a run's stats hold them."""
    onnx, advice = import_extra("onnx", "onnx"), "write one with lfd export RUN --to onnx"
    with reading(path, advice):
        stored = onnx.load_model_from_string(path.read_bytes()).metadata_props
        if not (text := next((each.value for each in stored if each.key == "lfd"), None)):
            raise LfdError(f"{path}: is no model that lfd exported; {advice}")
        facts = json.loads(text)
        check_version(path, facts["format_version"], FORMAT_VERSION)
        fitted = facts.get("sprite_model") and SpriteModel.read(facts["sprite_model"])
        return facts | {"actions": tuple(facts["actions"]), "sprite_model": fitted}


def _trace(model: nn.Module, example: list[Tensor], facts: dict[str, Any]) -> Any:
    """Export quietly: torch's warnings are about its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.onnx.export(
                model,
                (example,),
                input_names=list(facts["inputs"]),
                output_names=list(facts["outputs"]),
                dynamic_shapes=[[{0: "batch"}] * len(example)],
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(before)


def _observations(stats: DataStats) -> str:
    thing, how = "frame", POOLINGS[stats.pooling]
    if stats.observation == "color":
        how = how.replace("ALE's grey", "ALE's RGB") + "; put the colours before the rows"
    if stats.observation == "ram":
        thing, how = "row", "take ALE's RAM after the step's last frame"
    if stats.observation == "sprites":
        thing, how = "table", SPRITES
    return (
        f"uint8 [batch, {', '.join(map(str, stats.observation_shape))}], not scaled: a {thing} for "
        f"each step of {stats.frame_skip} frames, the oldest first. For each, {how}. "
        f"At a reset, repeat the first {thing}."
    )


def _describe(agent: Agent, player: str, outputs: dict[str, Tensor]) -> dict[str, Any]:
    stats, past, choices = agent.stats, agent._remembered(), outputs["probabilities"].shape[1]
    copied = "game", "mode", "difficulty", "frame_skip", "history", "pooling", "observation"
    facts: dict[str, Any] = {
        **{name: getattr(stats, name) for name in copied},
        "player": player,
        "actions": list(stats.actions),
        "action_names": [ACTION_NAMES[action] for action in stats.actions],
        "inputs": {"observations": _observations(stats)},
        "outputs": {
            "probabilities": f"float32 [batch, {choices}]: draw an index i from it, and hold ALE's "
            "full-set action actions[i] for a step."
        },
    }
    if past:
        facts["inputs"]["past_actions"] = (
            f"int64 [batch, {past}]: the last steps' indices into `actions`, the oldest first; "
            "0 before the game began."
        )
    plans = [
        [list(map(int, agent.expand(choice, [last] * past))) for choice in range(choices)]
        for last in range(stats.num_actions)
    ]
    if any(plan != [choice] for after in plans for choice, plan in enumerate(after)):
        facts["plans"] = plans
        facts["outputs"]["probabilities"] = (
            f"float32 [batch, {choices}]: draw a choice c from it. After the action of index p, "
            "plans[p][c] lists indices i; hold ALE's full-set action actions[i] for a step each."
        )
    if isinstance(recurrent := agent.players()[player], RecurrentPlayer):
        facts["initial_state"] = recurrent.initial_state.tolist()
        facts["inputs"]["state"] = "The step before's next_state; initial_state on a game's first."
        facts["outputs"]["next_state"] = "The player's memory. Run the model on every step."
    if "value" in outputs:
        facts["outputs"]["value"] = "float32 [batch]: the agent's estimate of the state's return."
    return facts
