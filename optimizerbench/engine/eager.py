"""The reference engine: one run at a time, through the loop."""

from optimizerbench.engine.loop import Loop
from optimizerbench.engine.training import train
from optimizerbench.records import Result, Run
from optimizerbench.task import Network, problem_of


def run_eagerly(run: Run, device: str, why: str = "") -> Result:
    problem = problem_of(run.task, run.seed, run.dtype, device)
    if isinstance(problem, Network):
        return train(run, problem, "eager", device, why=why)
    loop = Loop(run, problem)
    loop.drive()
    return loop.result("eager", device, why)
