"""`auto` against the plain loop, on optimizers that nobody has written by hand.

The long form is `GENERATED=300 pytest tests/engine/test_generated.py`.
"""

import functools
import os

import numpy as np
import pytest
import torch
from grammar import optimizer_text
from plain_loop import plain_run

import optimizerbench as ob
from optimizerbench import engine

COUNT = int(os.environ.get("GENERATED", "40"))
DIM, STEPS, SETTING = 40, 60, {"lr": 0.01, "beta": 0.9}


def generated(seed):
    exec(optimizer_text(seed), module := {"__name__": "__main__"})
    return module["Generated"]


@pytest.mark.usefixtures("compiler", "always_audited")
@pytest.mark.parametrize("seed", range(COUNT))
def test_auto_is_the_plain_loop(seed, request, monkeypatch):
    if seed % 4:  # Inductor takes seconds, so three in four test the recorder alone.
        request.getfixturevalue("uncompiled")
    engines, compute = [], engine.compute

    def noting(*args):
        engines.append("refuted")
        results = compute(*args)
        engines[-1] = results[0].engine
        return results

    monkeypatch.setattr(engine, "compute", noting)
    dtype = "float32" if seed % 3 else "float64"
    found = ob.run_optimizer(generated(seed), f"sphere-{DIM}", 3, STEPS, SETTING, dtype=dtype)
    print("engines:", engines[-2:] if "refuted" in engines else engines[-1])
    for run_seed, history in enumerate(found):
        make = functools.partial(generated(seed), **SETTING)
        expected = plain_run(make, "sphere", DIM, run_seed, STEPS, getattr(torch, dtype))
        # One value that rounds the other way in 16 bits moves the loss by up to 1e-4.
        np.testing.assert_allclose(history, expected, rtol=2e-4, err_msg=optimizer_text(seed))
    # The audit is the last resort. All else is recorded rightly, or refused with a reason.
    assert (
        "refuted" not in engines or "torch.generated" in optimizer_text(seed).split("def step")[1]
    )
