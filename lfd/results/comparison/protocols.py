"""Find the one protocol of a table. Where there is none, say which command makes one."""

import math
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from lfd.common.errors import LfdError, log, unknown
from lfd.common.files import json_checksum
from lfd.common.settings import as_flags, field_names
from lfd.play.protocol import Protocol
from lfd.results.comparison.datasets import Datasets
from lfd.results.comparison.entries import Choice, Entry
from lfd.results.scored import Scored
from lfd.results.scores import REFERENCES, looked_ahead, play_settings, player_label

Options = dict[Choice, list[Entry]]


def one_protocol(
    choices: Sequence[Choice], wanted: Mapping[str, Any], datasets: Datasets
) -> dict[Choice, Entry]:
    """An entry for each evaluated choice, under the protocol that they share and `wanted` fits."""
    wanted = {name: list(x) if isinstance(x, tuple) else x for name, x in wanted.items()}
    options = {choice: [e for e in choice.entries if _fits(e, wanted)] for choice in choices}
    model = next((entry for entries in options.values() for entry in entries), None)
    lacking = [choice for choice in options if not options[choice]]
    for choice in lacking:
        if choice.entries or not choice.optional or model is None:
            raise not_evaluated(choice, wanted, model, datasets)
        del options[choice]
    if lacking:
        names = ", ".join(choice.scored.name for choice in lacking[:3])
        more = f" and {len(lacking) - 3} more" if len(lacking) > 3 else ""
        log.warning("%s%s: left out, as %s", names, more, _lacks(lacking[0]))
    options = _shared_rules(options, datasets)
    chosen: dict[Choice, Entry] = {}
    for game in {choice.scored.game for choice in options}:
        chosen |= _shared_origin(
            {c: e for c, e in options.items() if c.scored.game == game}, datasets
        )
    return {choice: chosen[choice] for choice in options}


def evaluation(choice: Choice, rules: Mapping[str, Any], dataset: str | None = None) -> str:
    """What to run to score `choice` under `rules`, with starts from the dataset at that path."""
    defaults = Protocol.of({"starts": "human", "takeover": 1} if rules.get("takeover") else {})
    changed = {
        name: rules[name]
        for name in field_names(Protocol)
        if rules.get(name) not in (None, defaults.describe()[name])
        or (name in ("starts", "takeover") and rules.get("takeover"))
    }
    run, player = choice.scored.run, choice.player and choice.player.partition(",")[0]
    changed |= {"player": player} if player else {}
    for result in choice.scored.results:
        if player_label(result) == choice.player:
            changed |= play_settings(result) | ({"lookahead": True} if looked_ahead(result) else {})
    changed |= {"dataset": dataset} if dataset else {}
    if run and not run.config["own_agent"]:
        return f"lfd evaluate {shlex.quote(choice.scored.name)} {_flags(changed)}".strip()
    words = [repr(choice.scored.name), f"agent={choice.scored.agent}"] if run else ["policy"]
    words += [] if run else [f"game={choice.scored.game!r}"]
    return f"lfd.evaluate({', '.join([*words, *(f'{k}={v!r}' for k, v in changed.items())])})"


def default_player(scored: Scored) -> str | None:
    """The first of a run's players, if its class is at hand."""
    return next(iter(_players(scored)), None)


def _players(scored: Scored) -> list[str]:
    """All that a run has, if its weights and its class are at hand."""
    with suppress(LfdError):
        return list(scored.run.agent().players()) if scored.run else []
    return []


def _fits(entry: Entry, wanted: Mapping[str, Any]) -> bool:
    rules = entry.rules
    if rules["takeover"] and "episodes" in wanted:  # they were rounded up to whole rounds
        points = rules["takeover"] * len(entry.protocol["demonstrations"])
        wanted = {**wanted, "episodes": math.ceil(wanted["episodes"] / points) * points}
    return wanted.items() <= rules.items()


def _key(entry: Entry) -> str:
    """Under --takeover, the number of episodes follows from that of the demonstrations."""
    return json_checksum(entry.rules | ({"episodes": None} if entry.rules["takeover"] else {}))


def _lacks(choice: Choice) -> str:
    if choice.player:
        return f"its player {choice.player} has no score"
    return "none of its own players has a score"


def not_evaluated(
    choice: Choice, wanted: Mapping[str, Any], model: Entry | None, datasets: Datasets
) -> LfdError:
    scored = choice.scored
    if choice.player and not choice.entries:
        known = [*map(player_label, scored.results), *_players(scored)]
        known += REFERENCES if scored.run else ()
        if choice.player not in known:
            return LfdError(f"{scored.name}: {unknown('player', choice.player, sorted({*known}))}")
    cause = f"has no evaluation with {_flags(wanted)}" if choice.entries else _lacks(choice)
    if model is None:
        if wanted.keys() & {"prefix_frames", "prefix_fraction", "takeover"}:
            wanted = {"starts": "human", **wanted}
        rules = Protocol.of(wanted).describe()
        advice = evaluation(choice, rules, datasets.for_starts(choice.scored, rules, None))
    else:
        advice = _like(model, choice, datasets)
    return LfdError(f"{scored.name}: {cause}; run {advice}")


def _like(model: Entry, choice: Choice, datasets: Datasets) -> str:
    fingerprint = model.origin.get("dataset") if model.game == choice.scored.game else None
    path, run = datasets.for_starts(choice.scored, model.rules, fingerprint), choice.scored.run
    opens = model.rules["starts"] in ("human", "open-loop")
    if opens and path is None and run and not run.config["dataset"]["validation_episodes"]:
        rules = {name: model.rules[name] for name in ("episodes", "max_frames")}
        commands = [evaluation(each, rules) for each in (Choice(model.scored, None), choice)]
        raise LfdError(
            f"{choice.scored.name}: held no episode out, so it has no {model.rules['starts']} "
            f"starts; compare with --starts noop, after {' && '.join(commands)}"
        )
    return evaluation(choice, model.rules, path)


def _shared_rules(options: Options, datasets: Datasets) -> Options:
    first, *others = options
    shared = {_key(entry): entry for entry in options[first]}
    for choice in others:
        if not (kept := shared.keys() & set(map(_key, options[choice]))):
            model = next(iter(shared.values()))
            ours, theirs = _contrast([model.rules, options[choice][0].rules])
            raise LfdError(
                f"{first.scored.name} was evaluated with {ours} and {choice.scored.name} with "
                f"{theirs}; scores do not compare across protocols, so run "
                f"{_like(model, choice, datasets)}"
            )
        shared = {key: entry for key, entry in shared.items() if key in kept}
    if len(shared) > 1:
        flags = " or ".join(sorted(_contrast([entry.rules for entry in shared.values()])))
        raise LfdError(f"the runs were evaluated under several protocols; choose with {flags}")
    return {
        choice: [e for e in entries if _key(e) in shared] for choice, entries in options.items()
    }


def _shared_origin(options: Options, datasets: Datasets) -> dict[Choice, Entry]:
    """Among the runs of one game."""
    first = next(iter(options))
    shared = {json_checksum(entry.origin): entry for entry in options[first]}
    named = datasets.named.get(first.scored.game)
    if named and options[first][0].origin.get("dataset"):
        shared = {k: e for k, e in shared.items() if e.origin["dataset"] == named.fingerprint}
        if not shared:
            advice = evaluation(first, options[first][0].rules, str(named.path))
            raise LfdError(f"{first.scored.name}: has no starts from {named.path}; run {advice}")
    for choice, entries in options.items():
        if not (kept := shared.keys() & {json_checksum(entry.origin) for entry in entries}):
            raise _other_origins(first, next(iter(shared.values())), choice, entries[0], datasets)
        shared = {key: entry for key, entry in shared.items() if key in kept}
    if len(shared) > 1:
        paths = sorted(datasets.path(entry.origin.get("dataset")) for entry in shared.values())
        flags = " or ".join(f"--dataset {shlex.quote(path)}" for path in paths)
        raise LfdError(f"the runs have starts from several datasets; choose with {flags}")
    return {
        choice: max(
            (entry for entry in entries if json_checksum(entry.origin) in shared),
            key=lambda entry: entry.rules["episodes"],
        )
        for choice, entries in options.items()
    }


def _other_origins(
    first: Choice, model: Entry, choice: Choice, other: Entry, datasets: Datasets
) -> LfdError:
    both = f"{first.scored.name} and {choice.scored.name}"
    ours, theirs = model.origin.get("dataset"), other.origin.get("dataset")
    if ours == theirs:
        return LfdError(
            f"{both}: played different versions of {model.game} ({model.origin} and "
            f"{other.origin}), so their scores do not compare; leave one out"
        )
    if datasets.open(ours) or not datasets.open(theirs):
        advice = _like(model, choice, datasets)
    else:
        advice = _like(other, first, datasets)
    return LfdError(
        f"{both}: their starts come from different datasets, {datasets.name(ours)} and "
        f"{datasets.name(theirs)}, so their scores do not compare; run {advice}"
    )


def _contrast(protocols: list[dict[str, Any]]) -> list[str]:
    """Each protocol, as the flags that tell it from the others."""
    names = [n for n in field_names(Protocol) if any(p[n] != protocols[0][n] for p in protocols)]
    return [_flags({name: rules[name] for name in names}) for rules in protocols]


def _flags(settings: Mapping[str, Any]) -> str:
    return shlex.join(as_flags(settings))
