import csv
import html
import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from selenium import webdriver

import lfd
from lfd.agents.base import Value
from lfd.agents.bc import Cloning
from lfd.play.protocol import Protocol
from lfd.results import plots, report_run
from lfd.results.report_dataset import dataset_section
from lfd.results.report_run import return_plots
from lfd.results.scores import summary
from lfd.runs.config import write_config
from lfd.runs.run import Run
from lfd.store.dataset import Dataset
from tests.envs.runs import seeing
from tests.formats.made_up import write_minari_hdf5
from tests.helpers import contents, dataset, episode

HTML = "<img src=x onerror=alert(1)>$^$"
FORMULA = "=1+1"
QUIET = (
    *("headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking"),
    *("disable-component-update", "disable-sync", "disable-dev-shm-usage"),
)


@pytest.fixture(autouse=True)
def short_clips(monkeypatch):
    monkeypatch.setattr(report_run, "CLIP_FRAMES", 20)


@pytest.fixture
def browser(tmp_path):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs a browser: install chromium and chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for name in (*QUIET, f"user-data-dir={tmp_path / 'profile'}", *["no-sandbox"] * as_root):
        options.add_argument(f"--{name}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.set_script_timeout(120)
        yield browser


def made_up(folder, name="made-up"):
    """RIGHT is held for 3 frames and FIRE for 10, of 20. The player looks at x = 22, y = 101."""
    actions = [0] * 2 + [3] * 3 + [0] * 5 + [1] * 10
    played = episode([0] * 19 + [-2], actions, gaze=np.tile([22.0, 101.0], (20, 1)))
    return dataset(folder, replace(played, name=name))


def test_a_comparison_opens_offline_and_names_stay_text(run, browser, tmp_path):
    lfd.evaluate(run, episodes=2, max_frames=40, workers=1)
    lfd.evaluate(run, starts="human", takeover=2, episodes=1, max_frames=40, workers=1)
    paths = [
        shutil.copytree(run, tmp_path / HTML, ignore=shutil.ignore_patterns("evaluations")),
        run.rename(tmp_path / FORMULA),
        made_up(tmp_path / "data", name=f"{FORMULA}</td><script>alert(1)</script>"),
    ]
    result = lfd.report(paths, out=tmp_path / "report.html", figures=tmp_path / "figures")
    page = (tmp_path / "report.html").as_uri()
    browser.get(page)

    drawn = browser.execute_script("""
        const video = v => v.play().then(() => v.videoWidth);
        const image = i => i.decode().then(() => i.naturalWidth);
        document.querySelectorAll("details").forEach(details => details.open = true);
        const videos = [...document.querySelectorAll("video")];
        return Promise.all([...document.images].map(image).concat(videos.map(video)));
    """)
    assert len(drawn) == len(result["figures"]) / 3 + 2  # each plot, and a clip for each run
    assert min(drawn) > 300
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
    urls = {r["request"]["url"] for r in requests if r["documentURL"] == page}
    assert {url for url in urls if not url.startswith("data:")} == {page}

    text = browser.find_element("tag name", "body").text
    for words in (HTML, "<script>alert(1)</script>", "no saved scores", "takeover at 2 points"):
        assert words in text
    assert browser.find_elements("css selector", "script, [onerror]") == []

    figures = contents(tmp_path / "figures")
    starts = {(path.suffix, content[:4]) for path, content in figures.items()}
    assert {s for s in starts if s[0] != ".csv"} == {(".pdf", b"%PDF"), (".png", b"\x89PNG")}
    tables = [x.decode().splitlines() for path, x in figures.items() if path.suffix == ".csv"]
    cells = {cell for table in tables for row in csv.reader(table) for cell in row}
    assert {f"'{FORMULA}", f"'{FORMULA}</td><script>alert(1)</script>", "-2.0"} <= cells
    assert not any(cell.startswith("=") for cell in cells)
    curve = pd.read_csv(tmp_path / "figures" / "comparison-takeover-curve.csv")
    assert curve["label"].unique().tolist() == ["bc: beta", "random", "demonstrator"]


def test_a_datasets_numbers(tmp_path):
    section = dataset_section(Dataset(made_up(tmp_path))).values()
    numbers = {part.title: part.numbers for part in section if isinstance(part, plots.Plot)}
    assert numbers["Actions"].values.tolist() == [["NOOP", 35], ["FIRE", 50], ["RIGHT", 15]]
    holds = dict(numbers["How long keys are held"].values)
    assert {span: share for span, share in holds.items() if share} == {"3–4": 50, "9–16": 50}
    assert numbers["Gaze"].query("steps > 0").values.tolist() == [[22.5, 102.5, 20]]


class Guesser(Cloning):
    def values(self, observations, past_actions):
        atoms, chances = torch.arange(4.0), torch.tensor([0.2, 0.2, 0.4, 0.2])
        chances = chances.expand(len(observations), -1)
        return {"guess": Value(chances @ atoms, "discounted", atoms, chances)}


def test_returns_and_their_fan_and_a_dataset_that_is_gone(tmp_path, cli):
    data = dataset(tmp_path / "data", episode([1, 0, 1]), episode([0] * 5))
    settings = {"discount": 0.5, "frame_skip": 1, "encoder": "tiny", "tensorboard": False}
    lfd.train(Guesser, data, out=tmp_path / "run", steps=1, **settings)
    run, out = Run(tmp_path / "run"), tmp_path / "report.html"
    (plot,) = return_plots(run, run.agent(Guesser), Dataset(data))
    assert plot.numbers["real"].tolist() == [1 + 0.25, 0.5, 1]
    # The CDF is 0.2, 0.4, 0.8, 1.
    assert plot.numbers.iloc[0, 2:].tolist() == pytest.approx([1.6, 0, 1, 2, 3])

    moved = data.rename(tmp_path / "moved")
    lfd.report([run.path, moved], out=out, agent=Guesser)
    assert "Predicted and real return: guess" in out.read_text()
    lfd.report([run.path], out=out, agent=Guesser, overwrite=True)
    for words in ("no longer where it was", "Learning curves", "Confusion", "<video"):
        assert words in out.read_text()
    cli("report", run.path, "--out", out, "--overwrite")
    assert "pass agent=Guesser" in out.read_text()


def test_bad_input_changes_nothing(tmp_path, cli):
    data, out = made_up(tmp_path / "data"), tmp_path / "report.html"
    cli("report", data, "--out", out)
    (tmp_path / "notes.html").write_text("mine")
    (tmp_path / "data-actions.csv").write_text("mine")
    before = contents(tmp_path)
    for cause, words in {
        "add --overwrite to replace it": [data, "--out", out],
        "not an lfd report": [data, "--out", tmp_path / "notes.html", "--overwrite"],
        "is a folder": [data, "--out", tmp_path],
        "data-actions.csv: exists": [data, "--out", tmp_path / "new.html", "--figures", tmp_path],
        "no such run or dataset": [tmp_path / "absent", "--out", tmp_path / "new.html"],
    }.items():
        assert cause in cli.fails("report", *words)
    assert contents(tmp_path) == before


@pytest.fixture
def page(tmp_path, monkeypatch):
    """`page(*paths)` gives a report's text, and its plots' numbers by title. Nothing is drawn."""

    def write(*paths):
        numbers = {}

        def render(plot, format):
            numbers[plot.title] = plot.numbers
            return b""

        monkeypatch.setattr(plots.Plot, "render", render)
        lfd.report(paths, out=tmp_path / "report.html", overwrite=True)
        return " ".join(html.unescape((tmp_path / "report.html").read_text()).split()), numbers

    return write


def result(player, scores, **more):
    episodes = [{"seed": n, "score": x, "truncated": False} for n, x in enumerate(scores)]
    facts = {"game": "breakout", "player": player, "protocol": Protocol().describe()}
    return facts | summary(episodes) | more


def test_the_conclusion_comes_first_and_rests_on_paired_scores(run, page):
    Run(run).save_evaluation(result("beta", [12, 22, 32]))
    Run(run).save_evaluation(result("tape", [10, 20, 30]))
    ahead = result("policy", [90] * 3, agent="mcts", lookahead=True, simulated_frames=4321)
    text, numbers = page(run, result("policy", [30, 20, 1]), ahead)
    opening = text.split("</section>")[0]
    for words in (
        "bc: beta scores 22.0 (the most of 2 players",
        "cannot be told from unnamed: policy",
        "beats tape (+2.0 on the same starts, +2.0 to +2.0)",
        "mcts: policy,lookahead scores 90.0 with 4,321 simulated frames",
        "The clone: it draws",
    ):
        assert words in opening
    assert "<td>unknown</td>" in text and "not the real actions" not in text
    assert numbers["Scores from noop starts"].query("label != 'demonstrator'")["mean"].max() == 22
    Run(run).save_evaluation(result("tape", [20, 30, 40]))
    assert "loses to tape" in page(run)[0]


def test_no_verdict_rests_on_one_game_or_on_stalling(page):
    won = result("policy", [9], agent="lucky", players={"tape": result("tape", [1])})
    assert "It cannot be told from tape (+8.0 on the same starts)" in page(won)[0]
    stalled = [{"score": 0, "truncated": True, "frames": 18_000}] * 2
    still = result("policy", [0], agent="still", game="tennis", episodes=stalled)
    opening = page(still, result("policy", [-9, -7], agent="plays", game="tennis"))[0]
    assert opening.index("plays: policy scores -8.0") < opening.index("still: policy scores 0.0 in")


def test_the_score_of_a_life_is_not_the_demonstrators(tmp_path, page, cli):
    dump = write_minari_hdf5(tmp_path / "set", [("EpisodicLifeEnv", None)], frameskip=4)
    cli("preprocess", dump, "--out", data := tmp_path / "data")
    lfd.export(data, to="d3rlpy", out=tmp_path / "a.h5")
    assert lfd.preprocess(tmp_path / "a.h5", out=tmp_path / "again")["episodic_life"]
    lfd.train("bc", data, out=(run := tmp_path / "run"), steps=1, encoder="tiny", tensorboard=False)
    Run(run).save_evaluation(result("beta", [12, 22, 32]))
    Run(run).save_evaluation(result("random", [0, 1, 2]))
    text, numbers = page(run, data)
    assert "score per life" in text
    assert numbers["Scores from noop starts"]["label"].tolist() == ["bc: beta", "random"]
    for named in (None, data):
        assert "score over such games is unknown" in str(lfd.compare([run], dataset=named))


def test_baseline_labels_and_score_curve_of_a_run_inside_its_dataset(tmp_path, page):
    played = episode([1] * 8, [0, 1, 1, 1, 1, 1, 3, 1])  # delayed by one: seven FIREs in eight
    data = dataset(tmp_path / "data", played, episode([1] * 4))
    settings = {"frame_skip": 1, "encoder": "tiny", "tensorboard": False, "label": "delayed:1"}
    lfd.train("bc", data, out=(run := data / "run"), steps=1, **settings)
    shutil.rmtree(run / "checkpoint")
    with (run / "metrics.jsonl").open("a") as file:
        for frames in (100, 200):
            row = {
                "step": 1,
                "seconds": 1,
                "split": "play",
                "score": frames / 100,
                "frames": frames,
            }
            print(json.dumps(row), file=file)
    text, numbers = page(data, run)
    assert "always guessing the commonest label, is 88%" in text
    assert "not the real actions, but the keys of 1 frames later" in text
    assert numbers["Score while training"].values[:, 1:].tolist() == [
        [100, 1],
        [200, 2],
        [100, 6],
        [200, 6],
    ]
    assert "score" not in set(numbers["Other training figures"]["metric"])


def test_the_figures_are_those_of_the_weights_that_play(run, page):
    shutil.rmtree(run / "checkpoint")
    with (run / "metrics.jsonl").open("w") as file:
        for step, share in ((2, -0.2), (4, 0.6), (6, 0.9)):
            row = {"split": "validation", "step": step, "seconds": 1, "v_explained_variance": share}
            print(
                json.dumps(row | {"confusion": (step * np.eye(4, dtype=int)).tolist()}), file=file
            )
    for kept, step, words in ((3, 2, "v explains none"), (4, 4, "v explains 60%")):
        write_config(run, Run(run).config | {"kept_step": kept})
        text, numbers = page(run)
        assert words in text and numbers["Confusion of actions"]["NOOP"].max() == step


def test_a_run_of_sprites_shows_what_it_sees(scripted, once, tmp_path, page, monkeypatch):
    monkeypatch.setattr(report_run, "CLIP_FRAMES", 40)
    run = shutil.copytree(seeing(once, scripted), tmp_path / "run")
    lfd.evaluate(run, episodes=1, max_frames=8, workers=1)
    write_config(run, Run(run).config | {"agent": "auto", "played_by": "bc"})
    text, numbers = page(run)
    for words in ("<td>sprites</td>", "<dd>sprites</dd>", "auto, played by bc", "What was fitted"):
        assert words in text
    stills = numbers["What it sees"].groupby("frame")
    assert len(stills) == 3 and (stills["sway"].max() > 0).all()


@pytest.mark.parametrize(("demonstrator", "widest"), [(25, 30), (400, 25), (90_000, 25)])
def test_the_demonstrator_does_not_squeeze_the_axis(demonstrator, widest):
    means = np.array([20, -10, demonstrator])
    numbers = pd.DataFrame({"label": ["beta", "random", "demonstrator"], "mean": means})
    figure = plots.intervals("", numbers.assign(low=means - 1, high=means + 1), "score").figure
    assert figure.axes[0].get_xlim()[1] < widest
    assert figure.axes[-1].get_xlim()[1] > demonstrator
