import os

# Tests run in several processes at once, and idle OpenMP threads spin on the others' cores.
os.environ["OMP_NUM_THREADS"] = "1"
