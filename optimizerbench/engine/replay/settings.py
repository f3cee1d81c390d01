"""Inductor's options, and the changes to its code generator that it has no option for."""

import contextlib
import math
import os
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from optimizerbench import resources

_OPTIONS = {
    "fx_graph_cache": False,
    "size_asserts": False,
    "alignment_asserts": False,
    "pattern_matcher": False,
    "graph_partition": False,
    "compile_threads": 1,
    "deterministic": True,  # Triton would otherwise choose the order of a sum by timing it.
    "emulate_precision_casts": True,
    "aot_inductor.enable_line_tables": False,
    "cpp.threads": 1,
    "cpp.vec_isa_ok": True,
    "cpp.enable_floating_point_contract_flag": "fast",
}
_GPU_OPTIONS = {
    "eager_numerics.division_rounding": True,  # Triton's own division is approximate.
    "eager_numerics.disable_ftz": True,  # libdevice would flush denormals to 0.
}
_PLAIN_SUMS_UP_TO = 2**17
_MIXED = {torch.bfloat16, torch.float32}


@contextlib.contextmanager
def configured(device: str) -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as stack:
        from torch._inductor import config

        for patch in _patches():
            stack.enter_context(patch)
        with (
            mock.patch.dict(
                os.environ, TORCHINDUCTOR_CACHE_DIR=str(resources.cache() / "inductor")
            ),
            config.patch(_OPTIONS if device == "cpu" else _OPTIONS | _GPU_OPTIONS),
            torch.no_grad(),
        ):
            yield


def _patches() -> list[Any]:
    from torch._inductor.codegen import cpp
    from torch._inductor.cpu_vec_isa import pick_vec_isa
    from torch._inductor.dtype_propagation import DtypePropagationOpsHandler as Dtypes

    cascade: Any = getattr(cpp.CppKernel, "need_use_acc_helper", None)
    tiling, fill_table = cpp.TilingSelect.select_tiling, Dtypes.__init__
    dtypes_in, bodies_of = cpp._get_dtype_from_loopbodies, cpp._get_loop_body

    def needs_cascade(kernel: Any, reduction: str, *rest: Any, **named: Any) -> bool:
        """A cascade of partial sums doubles the cost, and only long sums need it."""
        length = math.prod(kernel.call_ranges[kernel.reduction_depth :])
        if reduction == "sum" and length <= _PLAIN_SUMS_UP_TO:
            return False
        return cascade(kernel, reduction, *rest, **named)

    def full_vectors(select: Any, loops: Any, *rest: Any) -> Any:
        """A vector of 16-bit numbers that is half full is slow to load and to convert."""
        factors, *others = tiling(select, loops, *rest)
        if len(factors) == 1 and set(dtypes_in(bodies_of(loops))) - {torch.bool} == _MIXED:
            factors = [pick_vec_isa().nelements(torch.bfloat16)]
        return factors, *others

    def fill_table_once(dtypes: Any) -> None:
        """There is one such object, and it would fill its table anew for every operation."""
        if not vars(dtypes):
            fill_table(dtypes)

    return [
        mock.patch.object(cpp.CppKernel, "need_use_acc_helper", needs_cascade, create=True),
        # This fusion gains nothing on a block that is in cache, and crashes on some updates.
        mock.patch.object(cpp.CppScheduling, "can_fuse_vertical_outer_loop", lambda *_: False),
        # Splitting a loop into groups drops the last group if that is not full.
        mock.patch.object(cpp.CppScheduling, "try_loop_split", lambda _, nodes: nodes),
        mock.patch.object(cpp.TilingSelect, "select_tiling", full_vectors),
        mock.patch.object(Dtypes, "__init__", fill_table_once),
    ]
