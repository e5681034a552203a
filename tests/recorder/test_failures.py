"""Lost lives: recorded, filmed, and corrected by a person or a teacher."""

import av
import numpy as np
import pytest

import lfd
from lfd.atari.emulator import Emulator
from lfd.data import Transitions
from lfd.data.samplers import sample_weights
from lfd.recorder.pilot import Pilot
from lfd.recorder.record import Session
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from tests.helpers import SPRITES
from tests.recorder.test_session import hold

FIRE, RIGHT = 1, 3
RULES = {"episodes": 1, "max_frames": 600, "workers": 1}


def serve(observation):
    return FIRE


def test_lost_lives_are_those_of_the_emulator():
    emulator, lost = Emulator("breakout"), []
    while not emulator.game_over:
        lives = emulator.lives
        emulator.act(FIRE)
        lost += [emulator.frame] * (emulator.lives < lives)
    rules = {"game": "breakout", "starts": "reset", "episodes": 1, "frame_skip": 1, "sticky": 0}
    assert lfd.evaluate(serve, **rules)["episodes"][0]["lives_lost"] == lost
    assert len(lost) == 5


def test_clips_end_at_each_lost_life_and_change_no_score(run, tmp_path, cli):
    result = lfd.evaluate(run, video=tmp_path / "clips", failures=True, **RULES)
    (game,) = result["episodes"]
    assert [game] == lfd.evaluate(run, **RULES)["episodes"]
    assert len(result["videos"]) == len(game["lives_lost"]) > 1
    for path, frames in zip(result["videos"][1:], np.diff(game["lives_lost"]), strict=True):
        with av.open(path) as file:
            assert file.streams.video[0].frames == pytest.approx(min(frames, 180) / 2, abs=3)
    assert "--overwrite" in cli.fails("evaluate", run, "--video", tmp_path / "clips", "--failures")
    assert "add --video" in cli.fails("evaluate", run, "--failures")
    with pytest.raises(lfd.LfdError, match="no lives"):
        lfd.evaluate(serve, game="pong", video=tmp_path / "pong", failures=True)


def test_the_report_shows_where_the_avatar_was(scripted, tmp_path):
    lfd.train("bc", scripted, out=(run := tmp_path / "run"), steps=2, **SPRITES)
    (game,) = lfd.evaluate(run, **RULES)["episodes"]
    assert len(game["lives_lost_at"]) == len(game["lives_lost"]) > 0
    assert all(185 < y < 200 for _, y in game["lives_lost_at"])  # the paddle's row
    figures = lfd.report([run], out=tmp_path / "it.html", figures=tmp_path / "figures")["figures"]
    assert any("where-it-loses-its-lives" in name for name in figures)


def test_a_teacher_labels_the_learners_own_states(run, scripted, tmp_path):
    rules = {"starts": "reset", "sticky": 0, **RULES, "max_frames": 120}
    lfd.collect(run, out=tmp_path / "plain", **rules)
    lfd.collect(run, teacher=lambda observation: 2, out=(out := tmp_path / "taught"), **rules)
    assert np.array_equal(Dataset(out).keys(0), Dataset(tmp_path / "plain").keys(0))
    assert set(Dataset(out).steps(0)["label"]) == {RIGHT}
    assert Dataset(out).manifest["format_version"] == 3

    lfd.preprocess(scripted, out=(both := tmp_path / "both"))
    lfd.preprocess(out, out=both, append=True)
    data = Transitions(both)
    taught = data.column("episode") == 4
    assert np.array_equal(taught, data.column("correction"))
    assert set(data.column("label")[taught]) == {2} != set(data.column("action")[taught])
    weights = sample_weights(data, ["corrections"])
    assert weights[taught].sum() == pytest.approx(min(10 * taught.sum(), (~taught).sum()))
    with pytest.raises(lfd.LfdError, match="teacher's labels"):
        lfd.export(both, to="d3rlpy", out=tmp_path / "it.h5")


def test_a_teacher_of_another_game_is_refused(run, tmp_path):
    with pytest.raises(lfd.LfdError, match="another game"):
        lfd.collect(serve, game="pong", teacher=run, out=tmp_path / "data")


def test_the_planner_takes_over_before_each_lost_life(run, scripted, tmp_path, cli):
    out, rules = tmp_path / "data", RULES | {"max_frames": 300}
    lfd.collect(run, out=tmp_path / "plain", **rules)
    plain = Dataset(tmp_path / "plain")
    lost = np.flatnonzero(plain.steps(0)["lives"].diff() < 0)
    lfd.preprocess(scripted, out=out)
    lfd.collect(
        run, out=tmp_path / "own", failures=True, lookahead=True, lookahead_budget=10, **rules
    )
    lfd.preprocess(tmp_path / "own", out=out, append=True)

    data, taught = Dataset(out), 0
    assert data.episodes["correction"].sum() == len(lost) > 0
    for number, frame in enumerate(lost, start=4):
        cut = data.steps(number)["label"].first_valid_index()
        assert frame - 184 <= cut < frame
        assert np.array_equal(data.keys(number)[:cut], plain.keys(0)[:cut])
        taught += len(data.keys(number)) - cut

    settings = {"init": run, "weigh_by": ["corrections"], "steps": 2, "tensorboard": False}
    result = lfd.train("auto", out, out=tmp_path / "again", **settings)
    assert result["train_episodes"][3:] == [*range(4, 4 + len(lost))]
    frames = result["online_frames_by_use"]
    assert frames["collected"] == len(plain.keys(0)) + taught
    assert 0 < frames["simulated"] <= 10 * taught
    before = Run(run).agent().head.weight
    assert not Run(tmp_path / "again").agent().head.weight.equal(before)
    assert "--lookahead or --teacher" in cli.fails("collect", run, "--out", out, "--failures")
    words = ["train", "bc", scripted, "--out", tmp_path / "none", "--weigh-by", "corrections"]
    assert "finds none" in cli.fails(*words)


def test_recording_opens_before_each_failure_in_turn(run, tmp_path):
    folder = tmp_path / "dump"
    session = Session("breakout", folder, Pilot(run, "breakout", None, None), failures=True)
    first = len(session.take.steps)
    hold(session, ticks=3)
    assert "take over" in session.title()
    hold(session, "go")  # skipped, so nothing is saved
    assert not folder.exists()
    assert (opening := len(session.take.steps)) > first
    hold(session, "right", ticks=20)
    session.close()

    lfd.preprocess(folder, out=tmp_path / "data")
    data = Dataset(tmp_path / "data")
    assert data.steps(0)["actor"].tolist() == ["agent"] * opening + ["human"] * 20
    assert data.episodes["correction"].tolist() == data.episodes["verified"].tolist() == [True]
    assert sum(data.ledger([0]).values()) > opening


def test_a_game_whose_failures_are_all_skipped_still_counts(run, tmp_path):
    session = Session("breakout", tmp_path, Pilot(run, "breakout", None, None), failures=True)
    for _ in range(5):  # Breakout's lives
        last = len(session.take.steps)
        hold(session, "go")
    hold(session, "right", ticks=20)
    session.close()
    lfd.preprocess(tmp_path, out=tmp_path / "data")
    data = Dataset(tmp_path / "data")
    assert sum(data.ledger([0]).values()) > last + len(data.steps(0))
