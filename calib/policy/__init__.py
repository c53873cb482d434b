"""Signals made into one probability, with a threshold: fitting, storing, applying and watching it."""
