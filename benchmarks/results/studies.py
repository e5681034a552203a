"""The figures that one sweep and one report give."""

import shutil
from functools import partial
from pathlib import Path

import lfd


def study(name: str, figure: str, data: Path, out: Path, root: Path, workers: int) -> None:
    """Run NAME.toml on the datasets in `data`, and copy a figure of its report to the manual."""
    sweep = Path(__file__).with_name(f"{name}.toml").read_text(encoding="utf-8")
    out.mkdir(parents=True, exist_ok=True)
    file = out / "sweep.toml"
    file.write_text(sweep.replace('"data/', f'"{data.as_posix()}/'), encoding="utf-8")
    lfd.sweep(file, out=out / "runs", workers=workers)
    lfd.report([out / "runs"], out=out / "report.html", figures=out / "figures", overwrite=True)
    (found,) = out.glob(f"figures/*{figure}*.png")
    shutil.copyfile(found, root / f"docs/images/{name}.png")


FIGURES = {
    "how-much-play": partial(study, "how-much-play", "subset-in-all-games"),
    "takeover": partial(study, "takeover", "takeover-curve"),
}
