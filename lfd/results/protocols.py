"""Find the one protocol of a comparison. Where there is none, say which command makes one."""

import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lfd.common.errors import LfdError, log, unknown
from lfd.common.settings import as_flags, field_names
from lfd.common.text import some
from lfd.episode import switches_of
from lfd.play.protocol import Protocol
from lfd.results.scores import REFERENCES, Choice, Datasets, Result, Source, play_of, player_label
from lfd.results.table import origin_of, rules_of

Options = dict[Choice, list[Result]]
Rules = Mapping[str, Any]


def one_protocol(choices: list[Choice], wanted: Rules, datasets: Datasets) -> dict[Source, list]:
    """Each evaluated source's results under the protocol that all share and `wanted` fits."""
    wanted = {name: list(x) if isinstance(x, tuple) else x for name, x in wanted.items()}
    options = {c: [r for r in c.results if _fits(r, c, wanted, datasets)] for c in choices}
    model = next(((c, results[0]) for c, results in options.items() if results), None)
    for choice in (lacking := [choice for choice in options if not options[choice]]):
        if choice.results or not choice.optional or model is None:
            raise not_evaluated(choice, wanted, model, datasets)
    if lacking:
        log.warning("%s: left out, as unscored", some([choice.source.name for choice in lacking]))
    options = _shared({c: x for c, x in options.items() if x}, rules_of, datasets)
    for game in {choice.source.game for choice in options}:
        of_game = {c: results for c, results in options.items() if c.source.game == game}
        options |= _shared(of_game, origin_of, datasets)
    longest = {c.source: max(x, key=lambda r: len(r["episodes"])) for c, x in options.items()}
    return {s: [r for r in s.results if r["protocol"] == x["protocol"]] for s, x in longest.items()}


def _fits(result: Result, choice: Choice, wanted: Rules, datasets: Datasets) -> bool:
    rules = result["protocol"]
    if rules["takeover"] and "episodes" in wanted:  # they were rounded up to whole rounds
        points = rules["takeover"] * len(rules["demonstrations"])
        wanted = {**wanted, "episodes": math.ceil(wanted["episodes"] / points) * points}
    if rules.get("dataset") and (named := datasets.named_for(choice.source.game)):
        wanted = {**wanted, "dataset": named.fingerprint}
    return wanted.items() <= rules.items()


def _shared(options: Options, part: Callable[[Result], Rules], datasets: Datasets) -> Options:
    """Keep the results whose `part` of the protocol every choice has. There must be just one."""
    (first, shared), *others = options.items()
    for choice, results in others:
        if not (kept := [result for result in shared if part(result) in map(part, results)]):
            ours, theirs = _contrast([part(shared[0]), part(results[0])], datasets)
            advice = _like(first, shared[0], choice, datasets)
            if switches_of(shared[0]) != switches_of(results[0]):
                advice = "leave one out"
            raise LfdError(
                f"{first.source.name} was evaluated with {ours} and {choice.source.name} with "
                f"{theirs}; scores do not compare across protocols, so {advice}"
            )
        shared = kept
    if any(part(result) != part(shared[0]) for result in shared):
        flags = " or ".join(sorted({*_contrast([*map(part, shared)], datasets)}))
        raise LfdError(f"the runs were evaluated under several protocols; choose with {flags}")
    return {c: [r for r in results if part(r) == part(shared[0])] for c, results in options.items()}


def _contrast(protocols: list[Rules], datasets: Datasets) -> list[str]:
    """Each protocol, as the flags that tell it from the others."""
    names = [*field_names(Protocol), "dataset", "mode", "difficulty"]
    names = [n for n in names if any(p.get(n) != protocols[0].get(n) for p in protocols)]
    readable = [{**rules, "dataset": datasets.path(rules.get("dataset"))} for rules in protocols]
    flags = (as_flags({name: rules.get(name) for name in names}) for rules in readable)
    return [shlex.join(words) or "the defaults" for words in flags]


def not_evaluated(
    choice: Choice, wanted: Rules, model: tuple[Choice, Result] | None, datasets: Datasets
) -> LfdError:
    """`model` is another choice and its result, whose protocol this one should get."""
    source = choice.source
    if choice.player and not choice.results:
        known = {*map(player_label, source.results), *source.players}
        if choice.player not in (known := known | {*(REFERENCES if source.run else ())}):
            return LfdError(f"{source.name}: {unknown('player', choice.player, sorted(known))}")
    named = datasets.named_for(source.game)
    flags = shlex.join(as_flags({**wanted, "dataset": named and named.path}))
    who = f"its player {choice.player} has no" if choice.player else "none of its own players has a"
    cause = f"has no evaluation with {flags}" if choice.results else f"{who} score"
    if model:
        return LfdError(f"{source.name}: {cause}; {_like(*model, choice, datasets)}")
    if choice.results and not wanted:  # only its dataset differs
        wanted = choice.results[0]["protocol"]
    elif wanted.keys() & {"prefix_frames", "prefix_fraction", "takeover"}:
        wanted = {"starts": "human", **wanted}
    rules = Protocol.of({k: wanted[k] for k in field_names(Protocol) if k in wanted}).describe()
    return LfdError(f"{source.name}: {cause}; run {_command(choice, rules, datasets)}")


def _like(other: Choice, model: Result, choice: Choice, datasets: Datasets) -> str:
    """Advice on how to give `choice` the protocol of `other`'s result."""
    rules, run = dict(model["protocol"]), choice.source.run
    facts = run.config["dataset"] if run else {}
    if other.source.game != choice.source.game and "dataset" in rules:
        rules["dataset"] = facts.get("fingerprint")
    if run and rules.get("dataset") == facts["fingerprint"] and not facts["validation_episodes"]:
        advice = on_noop_starts([other, choice], rules, datasets)
        return f"as {choice.source.name} held no episode out, {advice}"
    return f"run {_command(choice, rules, datasets)}"


def on_noop_starts(choices: Sequence[Choice], rules: Rules, datasets: Datasets) -> str:
    kept = {name: rules[name] for name in ("episodes", "max_frames")}
    commands = " && ".join(_command(choice, kept, datasets) for choice in choices)
    return f"compare with --starts noop, after {commands}"


def _command(choice: Choice, rules: Rules, datasets: Datasets) -> str:
    """The command or the call that scores `choice` under `rules`."""
    source, defaults = choice.source, Protocol().describe()
    defaults |= {"sticky": 0.0} if rules.get("takeover") else {}
    given = {k: rules[k] for k in field_names(Protocol) if rules.get(k) not in (None, defaults[k])}
    if choice.player:
        given["player"] = choice.player.partition(",")[0]
    for play in [play_of(r) for r in source.results if player_label(r) == choice.player][:1]:
        given |= play["play_settings"] | ({"lookahead": True} if play["lookahead"] else {})
    if rules.get("starts") in ("human", "open-loop"):
        own, named = datasets.of(source.run), datasets.named_for(source.game)
        fingerprint = named.fingerprint if named else rules.get("dataset")
        if not (own and fingerprint in (None, own.fingerprint)):
            given["dataset"] = datasets.path(fingerprint) or "DATASET"
    if source.run and ("agent_code" in source.run.config or not source.run.config["own_agent"]):
        given |= {"trust_code": True} if source.run.code else {}
        return shlex.join(["lfd", "evaluate", source.name, *as_flags(given)])
    subject = f"policy, game={source.game!r}"
    subject = f"{source.name!r}, agent={source.agent}" if source.run else subject
    return f"lfd.evaluate({', '.join([subject, *(f'{k}={v!r}' for k, v in given.items())])})"
