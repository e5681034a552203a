"""Score a run's players."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lfd.agents.base import Agent
from lfd.agents.players import PlaySettings
from lfd.common.errors import LfdError, log
from lfd.common.files import write_record
from lfd.common.settings import check_names
from lfd.play.lookahead import BUDGET, Lookahead
from lfd.play.outside import Predictor
from lfd.play.protocol import Protocol
from lfd.play.rollouts import play_all
from lfd.play.starts import Start, Starts
from lfd.results.policies import STATED, Policies
from lfd.results.scores import REFERENCES, record_path, summary, takeover_curve
from lfd.results.video import Studio
from lfd.runs.config import EVALUATION_VERSION
from lfd.store.dataset import Dataset
from lfd.training.machine import find_device


def evaluate(
    run: str | Path | Callable[..., Any] | Predictor,
    *,
    player: str | None = None,
    lookahead: bool = False,
    lookahead_budget: int = BUDGET,
    dataset: str | Path | None = None,
    out: str | Path | None = None,
    name: str | None = None,
    video: str | Path | None = None,
    failures: bool = False,
    saliency: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    device: str = "cpu",
    trust_code: bool = False,
    agent: type[Agent] | None = None,
    game: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Play games in ALE and score them. The result is also saved in RUN/evaluations.

    Args:
        run: The run's folder or, from Python, a function from an observation to an action,
            a model of Stable-Baselines3, or what `lfd.load` gave.
        player: One of the agent's players, by default its first; `random`, `noop` or `tape`; or
            `all`, for every one on the same starts.
        lookahead: Let the player try futures in copies of the emulator. Its score is no policy's,
            and is kept apart.
        lookahead_budget: How many simulated frames it may try for each real one.
        dataset: Where human starts come from; by default the dataset that the run was trained on.
        out: Also save the result as this .json file, or in this folder, for compare and report.
        name: What tables call the result in --out or --json; by default the name of its agent.
        video: A folder for a video of each episode, PLAYER-SEED.mp4.
        failures: Film only the seconds before each lost life, as PLAYER-SEED-lifeN.mp4.
        saliency: In the videos, colour the sprites or spots that sway the agent's choice. It is
            slow.
        overwrite: Replace videos and an --out of the same names.
        workers: Processes; one for each core by default. They change no score.
        ray: The address of a Ray cluster to play on.
        device: Where a run's network runs. On a GPU, one process plays 32 games side by side,
            which pays for large networks; its other rounding can change the scores.
        trust_code: Run the Python files that the run keeps. They can do all that you can.
        agent: The class of your own that the run was trained with.
        game: The game that a function plays, if no dataset names it.
    """
    check_names(settings.keys() - set(STATED), Protocol, PlaySettings)
    if (saliency or failures) and video is None:
        raise LfdError(f"--{'saliency' if saliency else 'failures'} is for videos; add --video DIR")
    if (asked := find_device(device)).type != "cpu" and (ray or video or (workers or 1) > 1):
        raise LfdError(f"--device {device} plays in one process, without videos; use cpu")
    recordings = None if dataset is None else Dataset(dataset)
    policies = Policies(run, agent, game, recordings, asked, settings, trust_code)
    if asked.type not in ("cpu", policies.device.type):
        raise LfdError("device= is for a run's folder; move this policy there yourself")
    if ray and policies.device.type != "cpu":
        raise LfdError("a policy on a GPU plays in one process; load it on the cpu, to use ray=")
    if policies.run is None:
        workers = workers or 1  # a user's function may have side effects
    protocol, players = Protocol.of(settings), policies.chosen(player)
    if protocol.takeover and "random" not in players:
        players.append("random")  # from some states points come whatever one does
    recordings, starts, rules = _starts(protocol, policies)

    playing, view = policies.make(players, lookahead, lookahead_budget), policies.view
    from_run, opens = policies.run is not None, protocol.has_prefix
    unused = {
        "--dataset": (dataset and from_run and not opens, "add --starts human"),
        "--include-prefix": (protocol.include_prefix and not opens, "add --starts human"),
        "--overwrite": (overwrite and not (out or video), "add --out or --video"),
        "--saliency": (saliency and not set(players) - set(REFERENCES), "this player never looks"),
        "--workers": (workers and ray and from_run, "with --ray, the cluster's cores count"),
    }
    for option, (is_unused, reason) in unused.items():
        if is_unused:
            log.warning("%s has no effect: %s", option, reason)
    if saliency and view.observation == "ram":
        raise LfdError("--saliency is drawn on the screen, and this player reads RAM; leave it out")
    results = {
        player: {
            **policies.facts,
            "game": view.game,
            "player": player,
            **{fact: getattr(view, fact) for fact in (*STATED, "mode", "difficulty")},
            "device": policies.device.type,
            "protocol": rules,
            "play_settings": changed,
            "lookahead": isinstance(policy, Lookahead),
        }
        for player, (policy, changed) in playing.items()
    }
    named = {} if name is None else {"agent": str(name)}
    path = None if out is None else record_path(Path(out), results[players[0]] | named, overwrite)
    filmed = [] if video is None else players if player == "all" else players[:1]
    folder = Path(video or "").resolve()
    studios = {p: Studio(folder, p, recordings, saliency, failures=failures) for p in filmed}
    if failures:
        view.check_lives()
    for studio in studios.values():
        studio.check(starts, overwrite)

    for player, (policy, _) in playing.items():
        episodes = play_all(policy, protocol, starts, workers, player, ray, studios.get(player))
        results[player] |= summary(episodes)
        results[player]["simulated_frames"] = sum(e.get("simulated_frames", 0) for e in episodes)
        if protocol.takeover:
            results[player]["takeover"] = takeover_curve(episodes)
        if policies.stored:
            policies.stored.save_evaluation(results[player])
        results[player] |= named
    result = dict(results[players[0]])
    if len(players) > 1 or protocol.takeover:
        result["players"] = results
    if studios:
        result["videos"] = [
            str(x) for s in studios.values() for start in starts for x in s.files(start)
        ]
    if path:
        write_record(path, "evaluation", EVALUATION_VERSION, result)
        result["path"] = str(path)
    return result


def _starts(
    protocol: Protocol, policies: Policies
) -> tuple[Dataset | None, list[Start], dict[str, Any]]:
    """Where the starts come from, the starts, and the rules as they are recorded."""
    if not protocol.has_prefix:
        return None, Starts(protocol).all(), protocol.describe()
    recordings, held_out = policies.demonstrations()
    starts = Starts(protocol, recordings, held_out).all()
    used = sorted({start.demonstration or 0 for start in starts})
    if len(used) == 1:
        log.warning("the starts come from 1 demonstration; a sweep's `folds` uses every one")
    facts = {"dataset": recordings.fingerprint, "demonstrations": used, "episodes": len(starts)}
    return recordings, starts, protocol.describe() | facts
