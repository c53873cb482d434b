"""Picking the best of many sampled answers."""
