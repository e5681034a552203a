"""A run's files and its `config.json`, format version 2. This needs no torch."""

from pathlib import Path
from typing import Any

from lfd.common import own_code
from lfd.common.errors import LfdError
from lfd.common.files import atomic, read_record, write_record
from lfd.common.settings import read_toml
from lfd.runs.migrate import migrate_config

FORMAT_VERSION, EVALUATION_VERSION = 2, 1
CONFIG = "config.json"
MODEL = "model.safetensors"
TAPE = "tape.safetensors"
RECIPE = "recipe.toml"
METRICS = "metrics.jsonl"
CHECKPOINT = "checkpoint/state.safetensors"
EVALUATIONS = "evaluations"
TENSORBOARD = "tensorboard"
SNAPSHOTS = "snapshots"
CODE = "code"


def code_files(config: dict[str, Any]) -> dict[str, str]:
    """The user's files that a run keeps, by pinned name."""
    pins = [config.get("agent_code", ""), *own_code.pins_in(config["settings"])]
    return {pin: f"{CODE}/{pin.replace('@', '-')}.py" for pin in filter(own_code.is_pinned, pins)}


def read_settings(file: str | Path, trust_code: bool = False) -> dict[str, Any]:
    """A TOML file of settings. One in a run's folder may name code only on trust."""
    settings = read_toml(file)
    names_code = any(".py:" in str(settings.get(name)) for name in own_code.SETTINGS)
    if names_code and not trust_code and Path(file).with_name(CONFIG).exists():
        raise LfdError(f"{file}: names Python code to run; read that, and name it yourself")
    return settings


def write_code(folder: Path, config: dict[str, Any]) -> None:
    for pin, file in code_files(config).items():
        with atomic(folder / file) as temporary:
            temporary.write_bytes(own_code.source_of(pin))


def write_config(folder: Path, config: dict[str, Any]) -> None:
    content = {name: value for name, value in config.items() if name != "format_version"}
    write_record(folder / CONFIG, "run", FORMAT_VERSION, content)


def read_config(folder: Path) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        cause = f"not a run (no {CONFIG})" if folder.exists() else "no such run"
        raise LfdError(f"{folder}: {cause}; check the path, or make one with lfd train")
    return migrate_config(read_record(folder / CONFIG, "run", FORMAT_VERSION))
