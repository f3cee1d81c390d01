"""Checks compiled runs against the optimizer's real steps, before any of them is used.

So a hole in the recorder or a fault in a kernel costs speed, and never a wrong number.
"""

from optimizerbench.engine.audit.gradients import audit_gradient
from optimizerbench.engine.audit.retrace import Refuted
from optimizerbench.engine.audit.verdicts import audit

__all__ = ["Refuted", "audit", "audit_gradient"]
