"""Runs recorded graphs over a block of runs."""

from optimizerbench.engine.replay.block import Block, make_kernels
from optimizerbench.engine.replay.inductor import Uncompilable, missing_compiler

__all__ = ["Block", "Uncompilable", "make_kernels", "missing_compiler"]
