"""Records an optimizer's own `step()` as graphs that hold for every setting, seed and step.

The step runs unmodified, on real tensors whose values are never read. Numbers that vary are
`Scalar`s, of two sorts. *Host* numbers follow from the setting and the step count, so they are
worked out ahead of the run, and a branch on one selects a graph. *Data* numbers come from tensors,
so both sides of a branch on one are recorded and joined by a select. Whatever else would let a
value slip past raises `Untraceable`, and the run goes to the eager engine.
"""

from optimizerbench.engine.record.program import Itinerary, Program
from optimizerbench.engine.record.refusal import Untraceable
from optimizerbench.engine.record.trace import Trace

__all__ = ["Itinerary", "Program", "Trace", "Untraceable"]
