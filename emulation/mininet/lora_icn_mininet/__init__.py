"""Scenario files run on Mininet hosts. docs/mininet.md is the guide."""
