"""Scenario files run on Mininet hosts. docs/reference/emulation.md is the guide."""
