"""The figures: those that one sweep and one report give, and the README's animation."""

import shutil
from functools import partial
from pathlib import Path

import av
from PIL import Image

import lfd
from benchmarks.results.runs import Bench


def study(name: str, figure: str, data: Path, out: Path, root: Path, workers: int) -> None:
    """Run NAME.toml on the datasets in `data`, and copy a figure of its report to the manual."""
    sweep = Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8")
    (out := out / name).mkdir(parents=True, exist_ok=True)
    file = out / "sweep.toml"
    file.write_text(sweep.replace('"data/', f'"{data.as_posix()}/'), encoding="utf-8")
    lfd.sweep(file, out=out / "runs", workers=workers)
    lfd.report([out / "runs"], out=out / "report.html", figures=out / "figures", overwrite=True)
    (found,) = out.glob(f"figures/*{figure}*.png")
    shutil.copyfile(found, root / f"docs/images/{name}.png")


def animation(data: Path, out: Path, root: Path, workers: int) -> None:
    """The last three seconds of a person's opening, and the agent's first seven."""
    run = Bench(data / "ms_pacman", out / "ms_pacman").train("auto", 1)
    rules = {"starts": "human", "prefix_frames": (600, 600), "max_frames": 420, "episodes": 1}
    films = {"video": out / "animation", "saliency": True, "overwrite": True}
    with av.open(lfd.evaluate(lfd.load(run), **rules, **films)["videos"][0]) as file:
        images = [frame.to_image() for frame in file.decode()][-300::3]
    # The default method spends its colours on the walls, and loses those of small sprites.
    palette = images[-1].quantize(64, Image.Quantize.MAXCOVERAGE)
    first, *rest = (image.quantize(palette=palette, dither=0) for image in images)
    first.save(
        root / "docs/images/hybrid.gif", save_all=True, append_images=rest, duration=100, loop=0
    )


FIGURES = {
    "animation": animation,
    "how-much-play": partial(study, "how-much-play", "subset-in-all-games"),
    "takeover": partial(study, "takeover", "takeover-curve"),
}
