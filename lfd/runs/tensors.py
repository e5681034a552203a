"""Nested state in one safetensors file: no pickle, and damage is noticed."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from lfd.errors import LfdError, reading
from lfd.files import atomic, check_version

FORMAT_VERSION = 1
VERSION_KEY = "$format_version"


def save_state(path: Path, state: dict[str, Any]) -> None:
    """`state` is tensors and JSON values, in lists and in dicts with string keys."""
    tensors: dict[str, Tensor] = {}

    def set_aside(value: Any, name: str) -> Any:
        if isinstance(value, Tensor):
            tensors[name] = value.detach().to(
                "cpu", memory_format=torch.contiguous_format, copy=True
            )
            tensors[name] = tensors[name].contiguous()
            return {"$tensor": name}
        if isinstance(value, dict):
            return {
                key: set_aside(item, f"{name}/{key}".lstrip("/")) for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [set_aside(item, f"{name}/{place}") for place, item in enumerate(value)]
        return value

    layout = json.dumps({VERSION_KEY: FORMAT_VERSION, **set_aside(state, "")})
    # One key, since safetensors orders several at random and equal states should be equal files.
    metadata = {"lfd": _checksum(layout, tensors) + layout}
    with atomic(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, metadata))


def load_state(path: Path) -> dict[str, Any]:
    advice = "restore it, or train again"
    with reading(path, advice):
        content = path.read_bytes()
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        checksum, layout = header["__metadata__"]["lfd"][:64], header["__metadata__"]["lfd"][64:]
        check_version(path, json.loads(layout).get(VERSION_KEY, 1), FORMAT_VERSION)
        tensors = safetensors.torch.load(content)
    if checksum != _checksum(layout, tensors):
        raise LfdError(f"{path}: damaged (its checksum differs); {advice}")
    state = json.loads(layout, object_hook=lambda d: tensors[d["$tensor"]] if "$tensor" in d else d)
    state.pop(VERSION_KEY, None)
    return state


def _checksum(layout: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(layout.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
