"""Shards of rows, and the pools of models and graders that work on them."""
