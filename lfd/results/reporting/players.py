"""What the players' names mean."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from lfd.results.reporting.parts import Table
from lfd.results.scores import REFERENCES, looked_ahead, play_settings, player_label

MEANINGS = {
    "beta": "The clone: it draws actions as it expects the demonstrator to.",
    "steered": "The clone, pushed towards actions that the learnt values rate above the others.",
    "pi": "The improved policy: it favours actions that the learnt values rate highly.",
    "greedy": "Takes the action that the agent rates highest.",
    "softmax": "Draws actions, the more often the higher the agent rates them.",
    "q": "Takes the action of the highest learnt value.",
    "q_softmax": "Draws actions, the more often the higher their learnt value.",
    "q_b": "Takes the action that would be best if the demonstrator played on from there.",
    "q_pi": "Takes the action that would be best if the improved policy played on from there.",
    "pi_s": "A policy that seeks points soon.",
    "pi_l": "A policy that seeks points over the rest of the game.",
    "pi_s_tau": "A policy that seeks a good chance of many points soon.",
    "pi_l_tau": "A policy that seeks a good chance of many points over the rest of the game.",
    "imitation": "Takes the action of the highest value among those that the demonstrator might.",
    "axes": "Takes the action nearest to the predicted position of the joystick and its button.",
    "reroute": "The clone, shifted within bounds towards actions of higher value.",
    "policy": "A policy from outside lfd.",
    "random": "Presses keys at random.",
    "noop": "Presses nothing.",
    "tape": "Repeats the keys of the best training recording, and never looks at the screen. "
    "A policy has learnt something only where it beats this.",
}


def observation_of(result: Mapping[str, Any]) -> str:
    """What a result's player saw. The references see nothing."""
    return "none" if result["player"] in REFERENCES else result.get("observation") or "grey"


def players_table(results: Iterable[Mapping[str, Any]]) -> Iterator[Table]:
    ordered = sorted(results, key=lambda result: result["player"] in REFERENCES)
    if meanings := {player_label(result): _meaning(result) for result in ordered}:
        meanings["demonstrator"] = "Whoever made the recordings."
        rows = pd.DataFrame(meanings.items(), columns=["player", "what it does"])
        yield Table("The players", "A player is one way to choose actions.", rows, left=2)


def _meaning(result: Mapping[str, Any]) -> str:
    words = [MEANINGS.get(result["player"], "One of the agent's own ways to choose actions.")]
    if changed := play_settings(result):
        words.append(f"Played with another {' and '.join(changed).replace('_', ' ')}.")
    if looked_ahead(result):
        words.append(
            "It also tries futures in copies of the emulator, so its score is no policy's."
        )
    return " ".join(words)
