import csv
import json
import re
import shlex
import shutil
from itertools import count

import numpy as np
import pytest
from scipy.stats import bootstrap

import lfd
from lfd.atari.games import game_id
from lfd.commands import main
from lfd.common.files import write_record
from lfd.play.protocol import Protocol
from lfd.results.demonstrators import recorded_scores
from lfd.results.published import PUBLISHED
from lfd.results.scores import saved_results, summary
from lfd.runs.config import write_config
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from tests.helpers import dataset, episode

GAMES = ("pong", "qbert", "ms_pacman", "space_invaders")


@pytest.fixture
def scored(run, tmp_path):
    """Makes runs with given scores. `random` scores 10 and the demonstrators 110."""
    base, numbers = Run(run).config, count()

    def make(scores, game="pong", *, rules=None, into=None, openings=None, **changes):
        folder = into or tmp_path / "runs" / str(seed := next(numbers))
        if not into:
            config = base | {name: changes.pop(name) for name in changes.keys() & {*base, "auto"}}
            config["stats"] = base["stats"] | {"game": game}
            config["dataset"] = base["dataset"] | {"mean_score": changes.pop("humans", 110)}
            if name := changes.pop("data", None):
                config["dataset"] |= {"path": name, "fingerprint": name}
            config["settings"] = base["settings"] | changes | {"seed": seed}
            write_config(folder, config)
        for player, values in {"beta": np.atleast_1d(scores).tolist(), "random": [10]}.items():
            episodes = [
                {"score": score, "demonstration": opening, "truncated": bool(rules)}
                for score, opening in zip(values, openings or [None] * len(values), strict=False)
            ]
            protocol = Protocol().describe() | (rules or {})
            result = {"player": player, "game": game, "protocol": protocol} | summary(episodes)
            Run(folder).save_evaluation(result)
        return folder

    return make


def test_the_iqm_drops_a_quarter_from_each_end(scored):
    scores = {"pong": (0, 2, 4, 100), "qbert": (1, 3, 5, 6)}
    runs = [scored(10 + 100 * score, game) for game in scores for score in scores[game]]
    row = lfd.compare(runs)["rows"][0]
    assert row["normalized"]["iqm"]["value"] == pytest.approx((2 + 3 + 4 + 5) / 4)
    assert row["normalized"]["mean"]["value"] == pytest.approx(121 / 8)
    assert row["games"]["qbert"]["mean"] == 385
    assert row["games"]["qbert"]["published"] == pytest.approx((385 - 163.9) / (13455 - 163.9))


def test_runs_are_resampled_within_each_game(scored):
    pong, qbert = np.array([0.0, 0.1, 0.3, 0.35, 0.9]), np.array([5.0, 5.2, 5.25, 5.7])
    runs = [scored(10 + 100 * x) for x in pong] + [scored(10 + 100 * x, "qbert") for x in qbert]
    truth = bootstrap(
        (pong, qbert),
        lambda a, b, axis: (a.mean(axis) + b.mean(axis)) / 2,
        method="percentile",
        rng=1,
    )
    row = lfd.compare(runs)["rows"][0]
    assert row["normalized"]["mean"]["ci95"] == pytest.approx(truth.confidence_interval, abs=0.015)
    assert row["games"]["pong"]["resampled"] == "runs"


def test_a_lone_run_resamples_its_episodes_and_says_so(scored):
    result = lfd.compare(scored([10, 110] * 50))
    # 100 coin flips: 0.5 ± 1.96 * 0.05.
    assert result["rows"][0]["normalized"]["mean"]["ci95"] == pytest.approx([0.4, 0.6], abs=0.011)
    assert "resamples episodes" in result["notes"][0]
    # From two demonstrations they are only two flips.
    result = lfd.compare(scored([10, 110] * 50, openings=[0, 1] * 50))
    assert result["rows"][0]["normalized"]["mean"]["ci95"] == [0, 1]


def test_rows_part_by_settings_and_rollouts_but_not_by_machine(scored, tmp_path):
    scored(20), scored(40, threads=7), scored(50, history=2), scored(60, online_frames=900)
    result = lfd.compare([tmp_path / "runs", tmp_path / "runs/0"])
    assert [
        (row["settings"], row["games"]["pong"]["mean"], row["online_frames"])
        for row in result["rows"]
    ] == [
        ({"history": 4, "rollouts": False}, 30, 0),
        ({"history": 2, "rollouts": False}, 50, 0),
        ({"history": 4, "rollouts": True}, 60, 900),
        ({}, 10, 0),
    ]
    assert "chosen with rollouts" in result["notes"][0]
    assert len(result["rows"][-1]["games"]["pong"]["runs"]) == 1  # the same games, four times


def test_auto_runs_share_a_row_whatever_they_picked(scored):
    auto = {"agent": "auto", "auto": {"asked": {"minutes": 5}}}
    runs = [scored(20, history=n, online_frames=100 * n, **auto) for n in (2, 3)]
    row = lfd.compare(runs)["rows"][0]
    assert (row["settings"], len(row["games"]["pong"]["runs"]), row["online_frames"]) == (
        {},
        2,
        300,
    )


def test_seeds_share_a_row_though_each_began_from_a_clone_of_its_own(scored):
    def tuned(minutes, picked, game="pong"):
        auto = {"agent": "auto", "auto": {"asked": {"minutes": minutes}}}
        clone = scored(1, game, temperature=picked, **auto)
        run = Run(scored(20, game, temperature=picked, asked=["init"]))
        write_config(run.path, run.config | {"settings": run.settings | {"init": str(clone)}})
        return run.path

    runs = [tuned(5, 0.15), tuned(5, 0.7), tuned(5, 0.35, "qbert"), tuned(9, 0.7), scored(20)]
    rows = [row for row in lfd.compare(runs)["rows"] if not row["reference"]]
    assert [(row["settings"], len(row["games"]["pong"]["runs"])) for row in rows] == [
        ({"init": "auto", "init.minutes": 5}, 2),
        ({"init": "auto", "init.minutes": 9}, 1),
        ({"init": None}, 1),
    ]
    assert rows[0]["games"]["qbert"]


def test_what_cannot_be_normalised_is_null(scored):
    unlisted = lfd.compare(scored(60, "pooyan"))["rows"][0]
    assert unlisted["published"] is unlisted["games"]["pooyan"]["published"] is None
    assert unlisted["normalized"]["mean"]["value"] == 0.5
    assert lfd.compare(scored(60, humans=10))["rows"][0]["normalized"] is None
    ragged = lfd.compare([scored(60), scored(60, "qbert"), scored(60, agent="other")])["rows"]
    assert ragged[0]["normalized"] and ragged[1]["normalized"] is None


def test_protocols_are_never_mixed(scored, cli):
    first, second = scored(20), scored(30, rules={"sticky": 0.0})
    assert f"--sticky 0.25 and {second} with --sticky 0.0" in cli.fails("compare", first, second)
    scored(50, rules={"sticky": 0.0}, into=first)
    assert lfd.compare([first, second])["rows"][0]["games"]["pong"]["mean"] == 40
    assert "choose with --sticky 0.0 or --sticky 0.25" in cli.fails("compare", first)
    chosen = json.loads(cli("compare", first, "--sticky", 0.25, "--json"))
    assert chosen["rows"][0]["games"]["pong"]["mean"] == 20
    assert "no evaluation with --starts human" in cli.fails("compare", first, "--starts", "human")
    assert "unknown player" in cli.fails("compare", second, "--player", "pi")
    others = [scored(20, rules={"starts": "human", "dataset": name}) for name in "ab"]
    assert "different datasets" in cli.fails("compare", *others)


def test_an_evaluation_from_before_a_rule_existed_had_its_default(scored):
    old, new = scored(20), scored(40)
    results = Run(old).evaluations()
    shutil.rmtree(old / "evaluations")
    for result in results:
        del result["protocol"]["stuck_frames"]
        Run(old).save_evaluation(result)
    assert lfd.compare([old, new], stuck_frames=18_000)["rows"][0]["games"]["pong"]["mean"] == 30


def test_random_is_played_where_it_is_missing(run, cli):
    assert "run lfd evaluate" in cli.fails("compare", run)
    rules = {"episodes": 1, "max_frames": 600, "starts": "human", "workers": 1}
    lfd.evaluate(run, **rules)
    played = lfd.compare(run)["rows"][1]
    assert played["player"] == "random"
    assert (
        played["games"]["breakout"]["mean"] == lfd.evaluate(run, player="random", **rules)["mean"]
    )


def test_every_table_names_the_observation(scored):
    grey, sprites = scored(20), scored(40, agent="other")
    (saved,) = [result for result in saved_results(Run(sprites)) if result["player"] == "beta"]
    Run(sprites).save_evaluation(saved | {"observation": "sprites"})
    result = lfd.compare([grey, sprites], against=grey)
    assert [row["observation"] for row in result["rows"]] == ["grey", "sprites", "none"]
    for table in result["text"].split("\n\n")[:-1]:  # the notes come last
        assert "observation" in table and re.search(r"(?m)^other .* sprites", table)
    lines = csv.DictReader(lfd.compare(sprites, format="csv")["text"].splitlines())
    assert next(lines)["observation"] == "sprites"


def test_names_are_safe_in_csv_and_latex(scored, cli):
    run = scored(-40, "ms_pacman", agent="=SUM(A1)&_")
    lines = list(csv.DictReader(cli("compare", run, "--format", "csv").splitlines()))
    assert [lines[0][key] for key in ("agent", "value")] == ["'=SUM(A1)&_", "-40.0"]
    assert [lines[1][key] for key in ("scale", "value")] == ["normalized", "-0.5"]
    assert "resamples episodes" in cli.stderr
    latex = cli("compare", run, "--format", "latex")
    assert r"=SUM(A1)\&\_ & beta & -40.0 (-40.0 to -40.0) & grey & 1 & 0 \\" in latex
    assert r"ms\_pacman" in latex and r"95\%" in latex
    assert lfd.compare(run, format="latex")["text"] == latex.rstrip("\n")
    assert "-0.50 (-0.50 to -0.50)" in cli("compare", run)


def test_the_published_figures_are_those_of_their_source(samples):
    with (samples / "reference_scores.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {game_id(r["game"]): (float(r["random"]), float(r["human"])) for r in rows} == PUBLISHED


def test_differences_are_paired_by_start(scored, cli):
    base = np.arange(100) * 1000.0  # so that unpaired intervals would overlap
    first, second = scored(base), scored(base + [30, 30, 0, -20] * 25, agent="other")
    result = json.loads(cli("compare", second, "--against", first, "--json"))
    (found,) = result["differences"]
    assert [found[key] for key in ("agent", "player", "game", "mean")] == [
        "other",
        "beta",
        "pong",
        10,
    ]
    # The differences' deviation is √450, so the mean's is 2.12.
    assert found["ci95"] == pytest.approx([10 - 1.96 * 2.12, 10 + 1.96 * 2.12], abs=0.4)
    assert found["probability_of_improvement"] == (1 + 1 + 0.5 + 0) / 4
    assert [row["agent"] for row in result["rows"]] == ["other", "bc", None]
    (back,) = lfd.compare([first, second], against=f"{second}:beta")["differences"]
    assert (back["mean"], back["probability_of_improvement"]) == (-10, 0.375)
    assert "other,beta,pong,raw,difference,10.0," in cli(
        "compare", second, "--against", first, "--format", "csv"
    )
    assert "name another run too" in cli.fails("compare", first, "--against", first)
    assert "a run of qbert" in cli.fails("compare", scored(base, "qbert"), "--against", first)


def test_paired_intervals_resample_demonstrations_and_runs(scored):
    two = {"openings": [0, 1] * 50}
    first, second = scored([5, 5] * 50, **two), scored([5, 15] * 50, **two)
    result = lfd.compare([second], against=first)  # a seed against another of its row
    assert result["differences"][0]["ci95"] == [0, 10]
    assert any("only 2 demonstrations" in note for note in result["notes"])
    seeds = [scored([score] * 20, agent="other") for score in (0, 20)]
    (found,) = lfd.compare(seeds, against=scored([5] * 20))["differences"]
    assert (found["mean"], found["ci95"], found["probability_of_improvement"]) == (5, [-5, 15], 0.5)


def test_rows_are_chosen_by_player_and_changed_play_stands_apart(scored, cli):
    run = scored(20)
    for score, more in {
        30: {"player": "greedy"},
        40: {"play_settings": {"temperature": 0.5}},
        90: {"lookahead": True, "simulated_frames": 1234},
    }.items():
        result = {"player": "beta", "protocol": Protocol().describe()} | summary([{"score": score}])
        write_record(run / f"evaluations/{score}.json", "evaluation", 1, result | more)

    def means(*runs):
        return {row["label"][1]: row["games"]["pong"]["mean"] for row in lfd.compare(runs)["rows"]}

    assert list(means(run).items()) == [
        ("beta", 20),
        ("beta,temperature=0.5", 40),
        ("greedy", 30),
        ("random", 10),
        ("beta,lookahead", 90),
    ]
    assert means(f"{run}:greedy") == {"greedy": 30, "random": 10}
    assert [r["player"] for r in saved_results(Run(run))].count("beta") == 1
    plain, ahead, gains, *_ = cli("compare", run, "--against", f"{run}:beta").split("\n\n")
    assert "lookahead" not in plain + gains and "1,234" in ahead
    assert "+20.0 (+20.0 to +20.0), P 1.00" in gains
    assert "did you mean greedy" in cli.fails("compare", f"{run}:gredy")


def test_one_table_has_one_scale_and_says_what_differs(scored, tmp_path):
    weak = scored(60, humans=60, data="novices", agent="other", steps=500, history=2)
    result = lfd.compare([weak, scored(110, humans=210, data="experts")])
    assert [row["games"]["pong"]["normalized"] for row in result["rows"]] == [0.25, 0.5, 0]
    notes = " ".join(result["notes"])
    assert "Budgets differ: 500 steps (other) or 20 steps (bc)." in notes
    assert "history 2 (other) or 4 (bc); dataset novices (other) or experts (bc)." in notes
    assert "the best ones, of experts" in notes


def test_capped_games_are_set_against_capped_recordings(scored, tmp_path):
    data = dataset(tmp_path / "data", episode([20, 20, 500]), episode([10, 30, 900, 900]))
    run = scored(25, rules={"max_frames": 2})
    capped = lfd.compare(run, dataset=data)
    assert capped["games"]["pong"]["demonstrators"] == 40
    assert capped["rows"][0]["games"]["pong"]["normalized"] == 0.5
    assert capped["rows"][0]["published"] is None
    # After a handover at frame 1, and with at most 2 frames between rewards: 5 + 7.
    gaps = Dataset(dataset(tmp_path / "gaps", episode([3, 5, 0, 7, 0, 0, 9])))
    result = {"protocol": Protocol(stuck_frames=2).describe(), "episodes": [{"human_frames": 1}]}
    assert recorded_scores(gaps, result) == [12]
    gone = lfd.compare(scored(25, rules={"max_frames": 2}, data="gone"))
    assert gone["games"]["pong"]["demonstrators"] is gone["rows"][0]["normalized"] is None


def test_outside_results_stand_beside_runs(run, cli, tmp_path):
    rules = {"episodes": 2, "max_frames": 40, "workers": 1}
    lfd.evaluate(run, **rules)
    result = lfd.evaluate(lambda _: 1, game="breakout", **rules) | {"agent": None}
    printed, saved = tmp_path / "printed.json", tmp_path / "saved.json"
    printed.write_text(json.dumps(result | {"agent": "ppo", "online_frames": 7}))
    write_record(saved, "evaluation", 1, result | {"episodes": result["episodes"][::-1]})
    found = lfd.compare([result, printed, saved], against=run)
    assert [(row["agent"], row["online_frames"]) for row in found["rows"][:4]] == [
        (None, None),
        ("ppo", 7),
        (None, None),
        ("bc", 0),
    ]
    assert [each["starts"] for each in found["differences"]] == [2, 2, 2]
    assert "unknown" in cli("compare", saved).splitlines()[2]
    for seed in (0, 1):
        lfd.evaluate(lambda _: 1, game="breakout", out=tmp_path / "all", seed=seed, **rules)
    assert lfd.compare([run, tmp_path / "all"])["rows"][1]["agent"] == "policy"
    for text in ("", "[]", '{"game": "pong"}', json.dumps(result | {"episodes": [{"score": "1"}]})):
        printed.write_text(text)
        assert "evaluate --json prints" in cli.fails("compare", run, printed)


def follow_advice(cli, *words):
    """Do what each error says until the command works. Gives its JSON, and the errors."""
    errors = []
    while main(["compare", *map(str, words)]) and len(errors) < 4:
        errors.append(error := cli.fails("compare", *words).strip())
        for command in re.findall(r"lfd (evaluate .*?)(?: &&|$)", error):
            cli(
                *shlex.split(command),
                "--workers",
                1,
                *["--max-frames", 8] * ("max-" not in command),
            )
        if flags := re.search(r"(?:choose|compare) with (.*?)(?: or |, after|$)", error):
            words = (*words, *shlex.split(flags[1]))
    return json.loads(cli("compare", *words, "--json")), " ".join(errors)


def test_the_advice_of_each_error_works(run, scripted_dump, cli, tmp_path):
    other = shutil.copytree(run, tmp_path / "an other")
    short = {"episodes": 2, "max_frames": 8, "workers": 1}
    lfd.evaluate(run, sticky=0, fire_on_reset=True, **short)
    assert "none of its own players" in follow_advice(cli, run, other)[1]
    assert "its player tape has no score" in follow_advice(cli, run, "--against", f"{run}:tape")[1]
    words = "--takeover", 2, "--episodes", 3, "--max-frames", 8
    assert "no evaluation with" in follow_advice(cli, run, other, *words)[1]
    assert "several protocols" in follow_advice(cli, run, other)[1]

    dump = shutil.copytree(scripted_dump, tmp_path / "dump", ignore=lambda *_: ["3.lfd"])
    lfd.preprocess(dump, out=tmp_path / "fewer", workers=1)
    tiny = {"steps": 1, "encoder": "tiny", "tensorboard": False}
    lfd.train("bc", tmp_path / "fewer", out=(third := tmp_path / "third"), **tiny)
    lfd.evaluate(third, starts="human", **short)
    assert "across protocols" in follow_advice(cli, third, other)[1]
    lfd.evaluate(run, starts="human", **short)
    result, errors = follow_advice(cli, run, "--against", third)
    assert "different datasets, scripted and fewer" in errors and result["differences"]
    lfd.evaluate(run, starts="human", dataset=tmp_path / "fewer", **short)
    assert "choose with --dataset" in follow_advice(cli, run, third)[1]

    lfd.train("bc", Run(run).config["dataset"]["path"], out=tmp_path / "fold", fold="2/4", **tiny)
    lfd.evaluate(tmp_path / "fold", starts="human", **short)
    result, errors = follow_advice(cli, tmp_path / "fold", "--against", run)
    assert "share no start" in errors and result["protocol"]["starts"] == "noop"

    lfd.train("bc", Run(run).config["dataset"]["path"], out=tmp_path / "all", fold="none", **tiny)
    result, errors = follow_advice(cli, tmp_path / "fold", tmp_path / "all", "--starts", "human")
    assert "held no episode out" in errors and result["protocol"]["starts"] == "noop"


def test_latex_is_one_captioned_table(scored):
    runs = [scored(20, game, agent=name) for game in GAMES for name in ("bc", "[a_b&c%]游<")]
    text = lfd.compare(runs, against=runs[0], format="latex")["text"]
    assert re.findall(r"\\(?:begin|end|caption)\{(?:table\}|tabular\})?", text) == [
        r"\begin{table}",
        r"\caption{",
        r"\begin{tabular}",
        r"\end{tabular}",
        r"\end{table}",
    ]
    assert r"{[}a\_b\&c\%]\textless{}U+6E38\textgreater{}\textless{}" in text
    assert {line.count(" & ") for line in text.splitlines() if line.endswith(r"\\")} == {5}
