"""The benchmark reaches into the engine, so it must still run. Nothing here is judged by time."""

from argparse import Namespace

import benchmark_field
import benchmark_training
import pytest

import optimizerbench as ob
from optimizerbench import field


@pytest.mark.usefixtures("compiler")
def test_a_cell_of_the_field_is_split_into_its_phases():
    run = benchmark_field.sample_run("adam", "sphere-64")
    cell = benchmark_field._cell(run, True, Namespace(device="cpu"))
    assert min(cell[phase] for phase in ("plain", "ours", "record", "replay", "audit")) > 0


@pytest.mark.parametrize("name", ["adamw", "sam", "sep-cma-es"])
def test_a_cell_of_the_training_suite_is_timed_on_both_sides(name):
    cell = benchmark_training._cell(field.get_entry(name), ob.get_task("scripts/small_network.py"))
    assert min(cell["plain"], cell["ours"]) > 0
