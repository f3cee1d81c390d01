"""Kernels from Inductor, whose interface is private: C++ on a CPU, Triton on a GPU."""

import copy
import dataclasses
import functools
import importlib.util
import os
import platform
import shutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import torch
from torch import fx

from optimizerbench import resources
from optimizerbench.engine.record.graph import Spec
from optimizerbench.engine.replay import kernels, layers, products, rewrites
from optimizerbench.engine.replay.settings import configured
from optimizerbench.engine.replay.stages import Stage
from optimizerbench.errors import HarnessError
from optimizerbench.records import digest
from optimizerbench.usercode import libraries

_FAILED = "the compiler failed; --engine eager needs none"
_END = "\n# The end."


class Uncompilable(Exception):
    """Inductor has no way to compile a graph."""


def missing_compiler(device: str) -> str:
    """Name what this machine lacks to compile for a device, or return an empty string."""
    if device != "cpu" and not importlib.util.find_spec("triton"):
        return "Triton is not installed"
    usual = {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    language, variable, default = ("C++", "CXX", usual) if device == "cpu" else ("C", "CC", "gcc")
    if not shutil.which(compiler := os.environ.get(variable, default)):
        return f"there is no {language} compiler ({compiler})"
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return _other_inductor(device) if headers.exists() else "the compiler lacks Python's headers"


@functools.cache
def _other_inductor(device: str) -> str:
    try:
        with configured(device):
            return ""
    except (AttributeError, ImportError) as error:
        return f"the compiled engine does not fit torch {torch.__version__} ({error})"


_loaded: dict[str, kernels.Kernel | str] = {}
"""Each kernel of this process, or the reason why it cannot be compiled."""


def compiled(stage: Stage, runs: int, device: str) -> kernels.Kernel:
    """Return a stage's kernel for a block of runs."""
    return _kept(digest(stage.key, runs), lambda: _of_stage(stage, runs, device), device)


def compiled_loss(graph: fx.GraphModule, arguments: list[Any], device: str) -> kernels.Kernel:
    """Return the kernel of a task's loss or gradient, which draws ATen's own random numbers."""
    specs = [Spec.of(each) for each in arguments]
    return _kept(digest(graph.code, repr(specs)), lambda: _of_loss(graph, specs, device), device)


def _kept(name: str, generate: Callable[[], str], device: str) -> kernels.Kernel:
    """Return a kernel from this process, from the disk, or from the compiler."""
    key = digest(name, toolchain(device))
    if key not in _loaded:
        folder = resources.cache() / "kernels"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(folder / f"{key}.lock"), configured(device):
                _loaded[key] = _load(folder / f"{key}.py", generate)
        except Uncompilable as error:
            _loaded[key] = str(error)
        except OSError as error:
            raise HarnessError(f"cannot use the kernel cache in {folder}: {error}") from error
    if isinstance(kernel := _loaded[key], str):
        raise Uncompilable(kernel)
    return kernel


def _load(path: Path, generate: Callable[[], str]) -> kernels.Kernel:
    from torch._inductor.codecache import PyCodeCache

    if not _is_whole(path):
        partial = path.with_suffix(".partial")
        partial.write_text(_compiling(generate) + _END, "utf-8")
        partial.replace(path)
    try:
        return _compiling(lambda: PyCodeCache.load(path.read_text("utf-8")).call)
    except Uncompilable as error:  # It has been compiled before, so the machine is at fault.
        raise HarnessError(f"{_FAILED}: {error}") from error


def _compiling(action: Callable[[], Any], tries: int = 3) -> Any:
    """Tell a graph that Inductor cannot compile from a fault of the compiler or of its cache."""
    from torch._inductor.codecache import CppPythonBindingsCodeCache, PyCodeCache
    from torch._inductor.exc import CppCompileError

    try:
        return action()
    except (OSError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        cause = getattr(error, "inner_exception", error)
        if tries > 1 and _remove_broken_files(cause):
            CppPythonBindingsCodeCache.cache_clear()
            PyCodeCache.cache_clear()
            return _compiling(action, tries - 1)
        if isinstance(cause, CppCompileError | OSError | MemoryError):
            raise HarnessError(f"{_FAILED}: {cause}") from error
        raise Uncompilable(f"{type(cause).__name__}: {cause}".splitlines()[0]) from error


def _is_whole(path: Path) -> bool:
    """A power cut or a full disk can leave a file empty or cut short."""
    return path.exists() and path.read_bytes().endswith(_END.encode())


def _remove_broken_files(cause: BaseException) -> bool:
    """Remove what an interrupted compiler left in Inductor's cache, so that it is made anew."""
    folder = (resources.cache() / "inductor").resolve()
    sources = (path for path in folder.rglob("*.*") if path.suffix in (".py", ".cpp", ".h"))
    broken = [path for path in sources if not path.stat().st_size]
    if isinstance(cause, ImportError) and Path(cause.path or "").resolve().is_relative_to(folder):
        broken.append(Path(cause.path or ""))
    for path in broken:
        path.unlink(missing_ok=True)
    return bool(broken)


def _of_stage(stage: Stage, runs: int, device: str) -> str:
    stage = dataclasses.replace(stage, graph=copy.deepcopy(stage.graph))
    if device == "cpu":
        rewrites.for_the_cpu(stage.graph)
        products.gather_factors(stage.graph)
    pairs = zip(stage.specs, stage.shared, strict=True)
    specs = [spec if shared else Spec((runs, *spec.shape), spec.dtype) for spec, shared in pairs]

    def rewrite(graph: fx.Graph) -> None:
        rewrites.delay_reductions(graph, runs)
        rewrites.store_shared_work(graph, runs)
        if device == "cpu":
            rewrites.store_by_pieces(graph)

    return _generate(kernels.batched(stage), specs, device, rewrites.DECOMPOSITIONS, rewrite)


def _of_loss(graph: fx.GraphModule, specs: list[Spec], device: str) -> str:
    from torch._inductor import config

    table = rewrites.DECOMPOSITIONS | (layers.DECOMPOSITIONS if device == "cpu" else {})
    with config.patch(fallback_random=True):
        return _generate(torch.func.functionalize(graph), specs, device, table, lambda graph: None)


def _generate(
    function: Callable[..., Any],
    specs: list[Spec],
    device: str,
    decompositions: dict[Any, Any],
    rewrite: Callable[[fx.Graph], None],
) -> str:
    from torch._inductor.compile_fx import compile_fx_inner
    from torch._inductor.decomposition import select_decomp_table
    from torch._inductor.virtualized import V
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    fake = FakeTensorMode(shape_env=ShapeEnv())
    with fake:
        args = [torch.empty(spec.shape, dtype=spec.dtype, device=device) for spec in specs]
        module = make_fx(function, _over(select_decomp_table(), decompositions))(*args)
    module.graph.eliminate_dead_code()
    rewrite(module.graph)
    module.recompile()
    with V.set_fake_mode(fake):
        result: Any = compile_fx_inner(module, args, is_inference=True)
    return result.source_code


def _over(usual: dict[Any, Any], own: dict[Any, Any]) -> dict[Any, Any]:
    """Join two tables of decompositions. Where one of ours declines, Inductor's is asked."""

    def either(op: Any, *args: Any, **kwargs: Any) -> Any:
        found = own[op](*args, **kwargs)
        return usual[op](*args, **kwargs) if found is NotImplemented and op in usual else found

    return usual | {op: functools.partial(either, op) for op in own}


@functools.cache
def toolchain(device: str) -> str:
    """Hash all that shapes a kernel besides its graph, this package's lowering included."""
    hardware = (
        torch.backends.cpu.get_cpu_capability()
        if device == "cpu"
        else (torch.cuda.get_device_name(device), libraries.release("triton"))
    )
    sources = [path.read_text("utf-8") for path in sorted(Path(__file__).parent.glob("*.py"))]
    return digest(torch.__version__, platform.machine(), device, hardware, sources)
