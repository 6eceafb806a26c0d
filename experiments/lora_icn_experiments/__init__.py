"""Runs the figures of `experiments/figures` in the simulator, and writes them up as one page."""
