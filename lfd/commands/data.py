"""The commands that make, describe and export data."""

import re
from typing import Any

import lfd
from lfd.commands.flags import parse
from lfd.commands.train import show_run
from lfd.common.errors import import_extra
from lfd.common.text import number, score_name, table
from lfd.episode import switches_of
from lfd.parallel import as_they_end


def run_fetch(argv: list[str]) -> dict[str, Any]:
    return lfd.fetch(**parse("fetch", lfd.fetch, argv))


def show_fetch(result: dict[str, Any]) -> str:
    rows = [
        *(("file", file) for file in result["files"]),
        ("checksums", "verified" if result["verified"] else "none is known"),
        ("credit", result["credit"]),
        ("next", result["next_command"]),
    ]
    return table(rows, left=2)


def run_record(argv: list[str]) -> dict[str, Any]:
    # `with` is a Python keyword, so the parameter is named `with_run`.
    argv = [re.sub(r"^--with(?==|$)", "--with-run", word) for word in argv]
    return lfd.record(**parse("record", lfd.record, argv, hidden=["agent"]))


def show_record(result: dict[str, Any]) -> str:
    if not result["episodes"]:
        return "nothing was played"
    columns = ("score", "frames", "rewinds", "agent_frames")
    rows = [(e["path"], *(f"{e[name]:,}" for name in columns)) for e in result["episodes"]]
    return table([("recording", *(name.replace("_", " ") for name in columns)), *rows])


def run_preprocess(argv: list[str]) -> dict[str, Any]:
    # --column may be repeated, and may come before DUMP.
    words, columns, is_column = list[str](), list[str](), False
    for word in (part for w in argv for part in re.split("(?<=^--column)=", w)):
        is_column = word == "--column" or (is_column and bool(re.match(r"\w+=", word)))
        (columns if is_column else words).append(word)
    words += columns[:1] + [word for word in columns if word != "--column"]
    return lfd.preprocess(**parse("preprocess", lfd.preprocess, words))


def show_preprocess(result: dict[str, Any]) -> str:
    datasets = result["datasets"].values() if "datasets" in result else [result]
    added = [f"episodes added: {result['added_episodes']:,}"] if "added_episodes" in result else []
    return "\n\n".join([*map(show_info, datasets), *added])


def run_info(argv: list[str]) -> dict[str, Any]:
    return lfd.info(**parse("info", lfd.info, argv))


def show_info(info: dict[str, Any]) -> str:
    if "agent" in info:
        return show_run(info)
    scores, size, unverified = info["scores"], info["bytes"], info["replayable"] - info["verified"]
    spread = (
        f"mean {number(sum(scores) / len(scores))}, {number(min(scores))} to {number(max(scores))}"
    )
    if unknown := info["unknown_rewards"]:
        spread = f"unknown, since {unknown:,} of the episodes have no rewards"
    rows = [
        ("dataset", info["path"]),
        ("game", info["game"]),
        *((name, str(value)) for name, value in switches_of(info).items()),
        ("episodes", f"{info['episodes']:,}, of which {info['verified']:,} replay exactly"),
        *[("unverified", f"{unverified:,} made by replay, with nothing to confirm it")][
            :unverified
        ],
        ("full screens", f"in {info['full_screens']:,} of the episodes, stored or by replay"),
        ("steps", f"{info['steps']:,}, covering {info['frames']:,} frames"),
        (score_name(info), spread),
        ("size", f"{size / 1e6:,.1f} MB, {size / info['steps']:,.0f} bytes a step"),
        *(("source", ": ".join(filter(None, (s["format"], s["credit"])))) for s in info["sources"]),
        *(("skipped", entry["name"]) for entry in info["skipped"]),
        ("fingerprint", info["fingerprint"][:16]),
    ]
    # Names and credits come from dumps, and may hold terminal codes.
    return table([(key, "".join(filter(str.isprintable, text))) for key, text in rows], left=2)


def run_verify(argv: list[str]) -> dict[str, Any]:
    return lfd.verify(**parse("verify", lfd.verify, argv))


def show_verify(result: dict[str, Any]) -> str:
    return f"{result['path']}: all {result['files']} files are whole"


def run_export(argv: list[str]) -> dict[str, Any]:
    options = parse("export", lfd.export, argv, hidden=["agent"])
    if options["to"] != "onnx":
        return lfd.export(**options)
    import_extra("onnxscript", "onnx")
    # torch's tracer can crash its process when memory runs out.
    ((_, result),) = as_they_end(lambda given: lfd.export(**given), [options], workers=1)
    if isinstance(result, lfd.LfdError):
        raise lfd.LfdError(
            f"{options['path']}: the export's process died, perhaps for lack of memory; "
            "free some, and run the command again"
        )
    return result


def show_export(result: dict[str, Any]) -> str:
    if "episodes" not in result:
        return f"wrote {result['path']}"
    return (
        f"wrote {result['path']}: {result['episodes']:,} episodes, {result['steps']:,} steps, "
        f"frame skip {result['frame_skip']}, pooling {result['pooling']}"
    )
