"""Benchmarks by name, question files and the built-in arithmetic set."""
