"""Adapters for the runtimes that take offsets. Each module needs its runtime's extra."""
