import csv
import json
import re
import shlex
import shutil
from itertools import count

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import lfd
from lfd.atari.games import game_id
from lfd.commands import main
from lfd.common.files import write_record
from lfd.play.protocol import Protocol
from lfd.results.scales import PUBLISHED, recorded_games
from lfd.results.scores import saved_results, summary
from lfd.runs.config import write_config
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from tests.helpers import dataset, episode

GAMES = ("pong", "qbert", "ms_pacman", "space_invaders")


@pytest.fixture
def scored(run, tmp_path):
    """Makes runs with given scores. `random` scores 10 and the demonstrators 110."""
    base, numbers = Run(run).config | {"asked": None}, count()

    def make(scores, game="pong", *, rules=None, into=None, openings=None, cut=None, **changes):
        folder = into or tmp_path / "runs" / str(seed := next(numbers))
        if not into:
            facts = {*base, "auto", "snapshot"}
            config = base | {name: changes.pop(name) for name in changes.keys() & facts}
            config["stats"] = base["stats"] | {"game": game}
            humans, path = changes.pop("humans", 110), tmp_path / changes.pop("data", game)
            if not path.exists():
                dataset(path, episode([humans], game=game))
            where = {"path": str(path), "fingerprint": Dataset(path).fingerprint}
            config["dataset"] = base["dataset"] | where
            config["settings"] = base["settings"] | {"seed": seed} | changes
            write_config(folder, config)
        for player, values in {"beta": np.atleast_1d(scores).tolist(), "random": [10]}.items():
            episodes = [
                {"score": score, "demonstration": opening} | (cut or {}).get(player, {})
                for score, opening in zip(values, openings or [None] * len(values), strict=False)
            ]
            protocol = Protocol().describe() | (rules or {})
            result = {"player": player, "game": game, "protocol": protocol} | summary(episodes)
            Run(folder).save_evaluation(result)
        return folder

    return make


def student(values):
    return pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def own_rows(*runs, **options):
    return [row for row in lfd.compare(runs, **options)["rows"] if not row["reference"]]


def test_the_iqm_drops_a_quarter_from_each_end(scored):
    scores = {"pong": (0, 2, 4, 100), "qbert": (1, 3, 5, 6)}
    runs = [scored(10 + 100 * score, game) for game in scores for score in scores[game]]
    row = lfd.compare(runs)["rows"][0]
    assert row["normalized"]["iqm"]["value"] == pytest.approx((2 + 3 + 4 + 5) / 4)
    assert row["normalized"]["mean"]["value"] == pytest.approx(121 / 8)
    assert row["games"]["qbert"]["mean"] == 385
    assert row["games"]["qbert"]["published"] == pytest.approx((385 - 163.9) / (13455 - 163.9))


def test_intervals_cover_seeds_or_demonstrations_and_one_sample_has_none(scored, cli):
    (seeds,) = own_rows(*(scored([score] * 9) for score in (20, 30, 40)))
    assert seeds["games"]["pong"]["ci95"] == student([20, 30, 40])
    assert seeds["normalized"]["mean"]["ci95"] == student([0.1, 0.2, 0.3])
    assert seeds["games"]["pong"]["resampled"] == "runs"
    (flips,) = own_rows(scored([10, 110] * 50))
    assert flips["normalized"]["mean"]["ci95"] == student([0, 1] * 50)
    (two_flips,) = own_rows(scored([10, 110] * 50, openings=[0, 1] * 50))
    assert two_flips["normalized"]["mean"]["ci95"] == student([0, 1])

    result = json.loads(cli("compare", scored(510), "--against", scored(5, agent="x"), "--json"))
    row, (difference,) = result["rows"][0], result["differences"]
    assert row["games"]["pong"]["ci95"] is row["normalized"]["iqm"]["ci95"] is None
    assert difference["ci95"] is None and "510 to" not in result["text"]


def test_only_true_seeds_share_a_row(scored, tmp_path):
    first, second = scored(20), scored(40)
    others = [
        shutil.copytree(first, tmp_path / "copy"),
        scored(1, snapshot=5),
        scored(2, snapshot=5),
        scored(3, finished=False),
        scored(4, "qbert", finished=False),
        scored(5, seed=0),
    ]
    rows = own_rows(first, second, *others)
    assert [row["games"]["pong"]["mean"] for row in rows] == [30, 1, 2, 3, 5]
    assert rows[0]["games"] == {"pong": own_rows(first, second)[0]["games"]["pong"], "qbert": None}
    assert len({row["label"][0] for row in rows}) == 5
    with pytest.raises(lfd.LfdError, match="is all there is to compare"):
        lfd.compare([first], against=others[0])


def test_a_row_is_named_by_what_was_asked_and_not_by_what_followed(scored):
    runs = [
        scored(20, game, top_percent=share, steps=share * len(game), asked=["top_percent"])
        for game in GAMES[:2]
        for share in (50, 100)
    ]
    rows = own_rows(*runs)
    assert [row["settings"] for row in rows] == [{"top_percent": 50}, {"top_percent": 100}]
    assert all(row["normalized"] for row in rows)


def test_runs_from_a_clone_that_was_replaced_between_them_are_no_seeds(run, scripted, tmp_path):
    quick = {"steps": 1, "tensorboard": False}

    def tuned(seed):
        lfd.train("bc", scripted, out=(out := tmp_path / str(seed)), init=run, seed=seed, **quick)
        lfd.evaluate(out, episodes=1, max_frames=8, workers=1)
        return out

    before = tuned(0), tuned(1)
    (run / "model.safetensors").touch()  # as when the folder is copied
    assert [row["settings"] for row in own_rows(*before)] == [{}]
    lfd.train("bc", scripted, out=run, overwrite=True, encoder="tiny", **quick)
    rows = own_rows(*before, after := tuned(2))
    assert [row["runs"] for row in rows] == [[*map(str, before)], [str(after)]]


def test_the_default_players_of_auto_share_a_row_across_games(scored):
    def auto(game, kind, scores):
        run = Run(scored(1, game, agent="auto", auto={"asked": {}}))
        write_config(run.path, run.config | {"played_by": kind})
        next(run.path.glob("evaluations/beta*")).unlink()
        for player, score in scores.items():
            result = {"player": player, "game": game, "protocol": Protocol().describe()}
            run.save_evaluation(result | summary([{"score": score}]))
        return run.path

    def means(*runs, **options):
        rows = own_rows(*runs, **options)
        return {row["player"]: row["normalized"]["mean"]["value"] for row in rows}

    clone, steered = auto("pong", "bc", {"beta": 30}), auto("qbert", "detached", {"steered": 110})
    assert means(clone, steered) == {"beta/steered": pytest.approx((0.2 + 1) / 2)}
    both = auto("qbert", "detached", {"steered": 110, "beta": 50})
    assert means(clone, both) == pytest.approx({"beta/steered": 0.6, "beta": 0.3})
    assert means(clone, both, player="beta") == pytest.approx({"beta": 0.3})
    (gain,) = lfd.compare([clone, both], against="auto:beta")["differences"]
    assert (gain["player"], gain["game"], gain["mean"]) == ("beta/steered", "qbert", 60)
    result = lfd.compare([clone, both, scored(20), scored(20, "qbert")], against="auto")
    assert result["against"]["label"] == ["auto", "beta/steered"]
    assert [x["mean"] for x in result["differences"] if x["agent"] == "bc"] == [-10, -90]


def test_an_interval_from_one_demonstration_is_marked(scored):
    one, two = (scored([10, 30] * 2, openings=x, agent=str(x)) for x in ([0] * 4, [0, 1] * 2))
    raw, differences, *_ = lfd.compare([one, two], against=one)["text"].split("\n\n")
    assert [")*" in line for line in raw.splitlines()[2:4]] == [True, False]
    assert ")*" in differences and "holds for it alone" in differences  # they share only one
    lines = csv.DictReader(lfd.compare([one, two], format="csv")["text"].splitlines())
    assert {x["demonstrations"] for x in lines if x["agent"] == "[0, 1, 0, 1]"} == {"2"}


def test_appending_collected_games_keeps_the_demonstrators(run, scripted, tmp_path):
    data, opened = shutil.copytree(scripted, tmp_path / "data"), Run(run)
    write_config(run, opened.config | {"dataset": opened.config["dataset"] | {"path": str(data)}})
    lfd.evaluate(run, episodes=1, max_frames=300, workers=1)
    before = lfd.compare(run)["games"]["breakout"]["demonstrators"]
    lfd.collect(run, out=data, append=True, player="noop", episodes=1, max_frames=300, workers=1)
    assert lfd.compare(run)["games"]["breakout"]["demonstrators"] == before > 0


def test_stalling_earns_nothing(scored):
    stalled = {"truncated": True, "frames": 18_000}
    still = scored([0, 0], "tennis", humans=20, cut={"beta": stalled})
    plays = scored([-5, 15], "tennis", agent="other")
    result = lfd.compare([still, plays], against=f"{plays}:random")
    idle, active = (row["games"]["tennis"] for row in result["rows"][:2])
    assert (idle["cut_short"], idle["published"], idle["normalized"]) == (2, None, None)
    assert result["rows"][0]["published"] is None
    assert (active["published"], active["normalized"]) == (pytest.approx(28.8 / 15.5), -0.5)
    assert [each["agent"] for each in result["differences"]] == ["other"]
    # Where points can only be won, a cut game's score is a lower bound.
    (row,) = own_rows(scored(60, "qbert", cut={"beta": stalled}))
    assert (row["published"], row["normalized"]["mean"]["value"]) == (None, 0.5)
    # Under a cap, a skier who stands still loses less than one who finishes.
    capped = {"beta": {"truncated": True, "frames": 2880}}
    (row,) = own_rows(scored(-4800, "skiing", rules={"max_frames": 2880}, cut=capped))
    assert row["published"] is row["normalized"] is None


def test_only_peoples_whole_games_are_the_demonstrators(scored, run, tmp_path):
    def demonstrators(name, *episodes):
        data = dataset(tmp_path / name, *episodes)
        return lfd.compare(scored(20), dataset=data)["games"]["pong"]["demonstrators"]

    unfinished = episode([3], terminated=False)
    assert demonstrators("mixed", episode([50]), episode([70]), unfinished) == 60
    assert demonstrators("unfinished", unfinished) is None
    lfd.collect(run, out=tmp_path / "collected", episodes=1, max_frames=8, workers=1)
    lfd.evaluate(run, episodes=1, max_frames=8, workers=1)
    found = lfd.compare(run, dataset=tmp_path / "collected")["games"]["breakout"]
    assert found["demonstrators"] is None
    assert lfd.compare(run)["games"]["breakout"]["demonstrators"] == 0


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
    assert "purely offline" in result["notes"][0]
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
    assert lfd.compare(scored(60, humans=10, data="poor"))["rows"][0]["normalized"] is None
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
    assert "--dataset DATASET@a and" in cli.fails("compare", *others)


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


def test_every_table_names_the_observation_and_the_online_frames(scored):
    grey, sprites = scored(20), scored(40, agent="other")
    (saved,) = [result for result in saved_results(Run(sprites)) if result["player"] == "beta"]
    Run(sprites).save_evaluation(saved | {"observation": "sprites"})
    result = lfd.compare([grey, sprites], against=grey)
    assert [row["observation"] for row in result["rows"]] == ["grey", "sprites", "none"]
    for table in result["text"].split("\n\n")[:-1]:  # the notes come last
        assert "observation" in table and "online frames" in table
        assert re.search(r"(?m)^other .* sprites", table)
    lines = csv.DictReader(lfd.compare(sprites, format="csv")["text"].splitlines())
    assert next(lines)["observation"] == "sprites"


def test_names_are_safe_in_csv_and_latex(scored, cli):
    run = scored(-40, "ms_pacman", agent="=SUM(A1)&_")
    lines = list(csv.DictReader(cli("compare", run, "--format", "csv").splitlines()))
    assert [lines[0][key] for key in ("agent", "value")] == ["'=SUM(A1)&_", "-40.0"]
    assert [lines[1][key] for key in ("scale", "value")] == ["normalized", "-0.5"]
    assert "one seed" in cli.stderr
    latex = cli("compare", run, "--format", "latex")
    assert r"=SUM(A1)\&\_ & beta & -40.0 & grey & 1 & 0 \\" in latex
    assert r"ms\_pacman" in latex and r"95\%" in latex
    assert lfd.compare(run, format="latex")["text"] == latex.rstrip("\n")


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
    assert found["ci95"] == pytest.approx([10 - 1.96 * 2.12, 10 + 1.96 * 2.12], abs=0.2)
    assert found["probability_of_improvement"] == (1 + 1 + 0.5 + 0) / 4
    assert [row["agent"] for row in result["rows"]] == ["other", "bc", None]
    (back,) = lfd.compare([first, second], against=f"{second}:beta")["differences"]
    assert (back["mean"], back["probability_of_improvement"]) == (-10, 0.375)
    assert "other,beta,pong,raw,difference,10.0," in cli(
        "compare", second, "--against", first, "--format", "csv"
    )
    assert "name another run too" in cli.fails("compare", first, "--against", first)
    assert "a run of qbert" in cli.fails("compare", scored(base, "qbert"), "--against", first)


def test_paired_intervals_cover_demonstrations_and_seeds(scored):
    two = {"openings": [0, 1] * 50}
    first, second = scored([5, 5] * 50, **two), scored([5, 15] * 50, **two)
    result = lfd.compare([second], against=first)  # a seed against another of its row
    assert result["differences"][0]["ci95"] == student([0, 10])
    seeds = [scored([score] * 20, agent="other") for score in (0, 20)]
    (found,) = lfd.compare(seeds, against=scored([5] * 20))["differences"]
    assert (found["mean"], found["probability_of_improvement"]) == (5, 0.5)
    assert found["ci95"] == student([-5, 15])


def test_a_study_is_pooled_across_games_and_set_against_one_row(scored, cli, tmp_path):
    for game in GAMES[:2]:
        for history, level in ((16, 70), (2, 30)):
            for seed in (-10, 0, 10):
                scored([level + seed - 1, level + seed + 1], game, history=history)
    runs, figures = tmp_path / "runs", tmp_path / "figures"
    found = lfd.compare(runs, against="bc history=2:beta")["differences"]
    assert [(each["game"], each["mean"]) for each in found] == [("pong", 40), ("qbert", 40)]
    assert "did you mean bc history=2" in cli.fails("compare", runs, "--against", "bc histor=2")

    page = tmp_path / "report.html"
    cli("report", runs, "--out", page, "--figures", figures, "--against", "bc history=2")
    assert "<video" not in page.read_text()

    def numbers(name):
        return pd.read_csv(figures / f"comparison-{name}.csv")

    assert numbers("mean-over-games")["mean"].tolist() == pytest.approx([0.6, 0.2])
    assert numbers("probability-of-improvement")["mean"].tolist() == [1]
    by_history = numbers("score-by-history-in-all-games")[["history", "mean"]]
    assert by_history.to_numpy().ravel().tolist() == pytest.approx([2, 0.2, 16, 0.6])
    profile = numbers("performance-profiles").query("0.51 < threshold < 0.59")
    assert profile.groupby("label")["share"].mean().tolist() == pytest.approx([2 / 3, 0])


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
    assert "+20.0, P 1.00" in gains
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
    cut = {player: {"truncated": True, "frames": 2} for player in ("beta", "random")}
    run = scored(25, rules={"max_frames": 2}, cut=cut, data="gone")
    capped = lfd.compare(run, dataset=data)
    assert capped["games"]["pong"]["demonstrators"] == 40
    assert capped["rows"][0]["games"]["pong"]["normalized"] == 0.5
    assert capped["rows"][0]["published"] is None
    # After a handover at frame 1, and with at most 2 frames between rewards: 5 + 7.
    gaps = Dataset(dataset(tmp_path / "gaps", episode([3, 5, 0, 7, 0, 0, 9])))
    games = recorded_games(gaps, Protocol(stuck_frames=2).describe(), [1])
    assert games.to_numpy().tolist() == [[12, True]]
    # A player that takes over halfway is not set against whole games.
    halfway = Protocol(starts="human", prefix_fraction=(0.5, 0.5)).describe()
    assert recorded_games(gaps, halfway, [3])["score"].tolist() == [7 + 9]
    shutil.rmtree(tmp_path / "gone")
    assert lfd.compare(run)["games"]["pong"]["demonstrators"] is None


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
    assert "across protocols" in errors and result["differences"]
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
    assert r"{[}a\_b\&c\%]\texttt{\char60}U+6E38\texttt{\char62}\texttt{\char60}" in text
    assert {line.count(" & ") for line in text.splitlines() if line.endswith(r"\\")} == {5}
