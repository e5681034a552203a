"""Devices, precision, threads, memory and seeds of the machine that trains."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from lfd.common.errors import LfdError
from lfd.parallel import cores

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def find_device(name: str) -> torch.device:
    """`auto` is a GPU if there is one; under torchrun, `cuda` is this rank's own."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        wanted = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if name == "cuda" else name
        device = torch.zeros(1, device=wanted).cpu().to(wanted).device
    except (RuntimeError, AssertionError, ImportError):
        advice = "use cpu, or no more ranks than GPUs" if "LOCAL_RANK" in os.environ else "use cpu"
        raise LfdError(f"--device {wanted} is not available here; {advice}") from None
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def share_gpus(name: str, seat: int, seats: int) -> None:
    """Give one of several processes its GPU for `--device name`, and its part of that memory."""
    if name == "cpu" or not torch.cuda.is_available():
        return
    gpus = 1 if ":" in name else torch.cuda.device_count()
    os.environ["LOCAL_RANK"] = str(seat % gpus)
    if (device := find_device(name)).type == "cuda":
        torch.cuda.set_per_process_memory_fraction(1 / math.ceil(seats / gpus), device)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware supports bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def can_replay(device: torch.device) -> bool:
    """Whether the device supports CUDA graphs."""
    return device.type == "cuda"


def uploaded(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy a tensor to the device, without waiting for a GPU's queued work."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def default_threads() -> int:
    """Torch's default, capped by the CPU limit of a container, which torch ignores."""
    return min(torch.get_num_threads(), cores())


@contextmanager
def cudnn_kernels(repeatable: bool) -> Iterator[None]:
    """Use cuDNN's deterministic kernels if `repeatable`, and else let it benchmark for speed."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = repeatable, not repeatable
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


def keep_freed_memory() -> None:
    """Stop glibc from returning each step's tensors to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it accepts
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)


def seed_generators(device: torch.device, *numbers: int) -> None:
    seed = hash(numbers) % 2**63  # the same in every process, for integers
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
