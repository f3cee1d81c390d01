"""Tune, evaluate and resume, on one process or many.

Nothing is imported here, so that a cluster's hosts load `workers` without torch.
"""
