"""Nested state in one safetensors file: no pickle, and a checksum to detect damage."""

import hashlib
import io
import json
from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
import torch
from torch import Tensor

from lfd.common.errors import LfdError, reading
from lfd.common.files import atomic, check_version

FORMAT_VERSION = 1
VERSION_KEY = "$format_version"
ADVICE = "restore it, or train again"


def save_state(path: Path, state: dict[str, Any]) -> None:
    """`state` is tensors and JSON values, in lists and in dicts with string keys."""
    tensors: dict[str, Tensor] = {}

    def set_aside(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name] = value.detach().to(
                "cpu", memory_format=torch.contiguous_format, copy=True
            )
            return {"$tensor": name}
        if isinstance(value, dict):
            return {
                key: set_aside(item, f"{name}/{key}".lstrip("/")) for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [set_aside(item, f"{name}/{index}") for index, item in enumerate(value)]
        return value

    layout = json.dumps({VERSION_KEY: FORMAT_VERSION, **set_aside(state, "")})
    # One key, since safetensors orders several at random and equal states should be equal files.
    metadata = {"lfd": _checksum(layout, tensors) + layout}
    with atomic(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def load_state(path: Path) -> dict[str, Any]:
    return load_with_checksum(path)[0]


def load_with_checksum(path: Path) -> tuple[dict[str, Any], str]:
    with reading(path, ADVICE):
        content = path.read_bytes()
        checksum, layout = _header(io.BytesIO(content))
        check_version(path, json.loads(layout).get(VERSION_KEY, 1), FORMAT_VERSION)
        tensors = safetensors.torch.load(content)
    if checksum != _checksum(layout, tensors):
        raise LfdError(f"{path}: damaged (its checksum differs); {ADVICE}")
    state = json.loads(layout, object_hook=lambda d: tensors[d["$tensor"]] if "$tensor" in d else d)
    state.pop(VERSION_KEY, None)
    return state, checksum


def peek(path: Path) -> tuple[dict[str, Any], str]:
    """The JSON values and the checksum that a file claims, without reading its tensors."""
    with reading(path, ADVICE), path.open("rb") as file:
        checksum, layout = _header(file)
        return json.loads(layout), checksum


def _header(file: BinaryIO) -> tuple[str, str]:
    length = min(int.from_bytes(file.read(8), "little"), 10**8)  # safetensors' own limit
    text = json.loads(file.read(length))["__metadata__"]["lfd"]
    return text[:64], text[64:]


def _checksum(layout: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(layout.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
