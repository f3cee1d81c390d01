"""The GPU's kernels without a GPU: interpreted to the CPU's losses, and compiled for sm_90."""

import importlib.util

import pytest
from check_triton import check

FUNCTIONS = ["adam:ackley-10k", "adam:sphere-96", "adam:rastrigin-96", "adam:rosenbrock-96"]
NETWORKS = ["sgd:words", "sgd:fashion", "sgd:autoencoder"]
# One of each sort: uncut step, reads data, has modes, draws, Hessian, bfloat16, matrix products.
FIELD = [
    *(f"{name}:ackley-96" for name in ("sgd", "prodigy", "swats", "esgd", "sophiah", "adafactor")),
    "muon:matrix-quadratic-64",
]


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
def test_tritons_kernels_give_the_cpus_losses_and_compile(compiler, tmp_path):
    outcomes = check([*FUNCTIONS, *NETWORKS, *FIELD], tmp_path)
    assert not "\n".join(str(each) for each in outcomes if each.skipped or not each.passed)
    adams = "".join(path.read_text() for path in outcomes[0].sources)
    assert "div_rn(" in adams
    assert "'disable_ftz': True" in adams and "'disable_ftz': False" not in adams
