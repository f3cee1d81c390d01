"""An H100 that is not there, for check_triton.py. It patches torch for the life of the process.

Inductor writes Triton for it. Triton then compiles that source, or interprets it on CPU tensors.
"""

import contextlib
import ctypes
import subprocess
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import config, scheduler
from torch._inductor.codecache import PyCodeCache
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
from torch.utils import cpp_extension
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpreterBuilder, ReduceOps, TensorHandle

DEVICE = "cuda:0"
_CARD = SimpleNamespace(
    name="no GPU",
    gcnArchName="no GPU",
    major=9,
    minor=0,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
    multi_processor_count=132,
    warp_size=32,
    max_threads_per_block=1024,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=1 << 16,
    shared_memory_per_block_optin=227 << 10,
    shared_memory_per_multiprocessor=228 << 10,
)
_GUARD = """#include <c10/core/impl/DeviceGuardImplInterface.h>
using Idle = c10::impl::NoOpDeviceGuardImpl<c10::DeviceType::CUDA>;
static c10::impl::DeviceGuardImplRegistrar registered(c10::DeviceType::CUDA, new Idle());
"""


def plug_in() -> None:
    """Answer whatever Inductor and Triton ask about the GPU."""
    answers = {
        "get_device_properties": _CARD,
        "get_device_capability": (_CARD.major, _CARD.minor),
        "get_device_name": _CARD.name,
        "current_device": 0,
        "is_bf16_supported": True,
        "set_device": None,
        "_DeviceGuard": contextlib.nullcontext(),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _always(answer))
        setattr(CudaInterface, name, staticmethod(_always(answer)))
    torch._C._cuda_getCurrentRawStream = _always(0)
    scheduler.has_triton = _always(True)
    triton_helpers.set_driver_to_gpu = _always(None)
    target = GPUTarget("cuda", 10 * _CARD.major + _CARD.minor, _CARD.warp_size)
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=_always(target)))


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *_, **__: answer


def load_guard(folder: Path) -> None:
    """Even a fake CUDA tensor is copied and indexed under a device guard, which needs a driver."""
    library = folder / "guard.so"
    includes = [f"-I{path}" for path in cpp_extension.include_paths()]
    links = [f"-L{path}" for path in cpp_extension.library_paths()]
    command = ["g++", "-std=c++20", "-shared", "-fPIC", *includes, "-xc++", "-", *links, "-lc10"]
    subprocess.run([*command, "-o", library], input=_GUARD, text=True, check=True)
    ctypes.CDLL(str(library))


def compile_only() -> list[Any]:
    """Have each kernel compiled and not loaded. Return a list that receives Triton's output."""
    made: list[Any] = []

    def precompile(kernel: CachingAutotuner, *_: Any, **__: Any) -> None:
        kernel._precompile_worker()
        made.extend(kernel.compile_results)

    CachingAutotuner.precompile = precompile
    return made


def interpret() -> list[Path]:
    """Have Inductor's modules run on the CPU. Return a list that receives their files.

    TRITON_INTERPRET=1 must have been set before Triton was imported.
    """
    files: list[Path] = []
    usual = PyCodeCache.load_by_key_path

    def load(*arguments: Any, **keywords: Any) -> ModuleType:
        module = usual(*arguments, **keywords)
        if hasattr(module, "call"):
            module.empty_strided_cuda = module.empty_strided_cpu
            module.device = _always(torch.device("cpu"))
            files.append(Path(module.__file__))
        return module

    PyCodeCache.load_by_key_path = load
    CachingAutotuner.precompile = _always(None)
    triton_helpers.libdevice = _Libdevice()
    ReduceOps.generic_reduce = _reduce_by_halves
    InterpreterBuilder.create_fp_trunc = _narrowed
    # Inductor would expect the layouts of a GPU without cuDNN from the CPU's convolutions.
    config.layout_optimization = False
    return files


def _narrowed(builder: InterpreterBuilder, source: TensorHandle, form: tl.dtype) -> TensorHandle:
    """The interpreter cuts off the bits that bfloat16 lacks, where a GPU rounds."""
    if form.scalar != tl.bfloat16:
        return builder.cast_impl(source, form)
    return TensorHandle(
        torch.tensor(source.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16
    )


def _reduce_by_halves(reduction: ReduceOps, blocks: tuple[tl.tensor, ...]) -> list[tl.tensor]:
    """The interpreter's own reduction calls Python for each element, and takes minutes."""
    blocks, axis = reduction.unravel(blocks, reduction.axis)
    while blocks[0].handle.data.shape[axis] > 1:
        halves = [
            reduction.to_tensor(np.split(block.handle.data, 2, axis)[side], block.dtype)
            for side in (0, 1)
            for block in blocks
        ]
        combined = reduction.combine_fn.fn(*halves)
        blocks = combined if isinstance(combined, tuple) else (combined,)
    reduced = [
        b.handle.data if reduction.keep_dims else b.handle.data.squeeze(axis) for b in blocks
    ]
    return list(map(reduction.to_tensor, reduced, (block.dtype for block in blocks)))


class _Libdevice:
    """The interpreter has no libdevice, so torch's functions of the same names stand in."""

    def __getattr__(self, name: str) -> Callable[..., tl.tensor]:
        renamed = {"nearbyint": torch.round, "fma": lambda a, b, c: torch.addcmul(c, a, b)}
        function = renamed.get(name) or getattr(torch, name)

        def call(*operands: Any) -> tl.tensor:
            blocks = [each for each in operands if isinstance(each, tl.tensor)]
            values = [
                each.handle.data if isinstance(each, tl.tensor) else each for each in operands
            ]
            result = function(*map(torch.tensor, values)).numpy()
            scalar = tl.int1 if result.dtype == bool else blocks[0].dtype
            is_block = any(each.type.is_block() for each in blocks)
            form = tl.block_type(scalar, list(result.shape)) if is_block else scalar
            return tl.tensor(TensorHandle(result, scalar), form)

        return call
