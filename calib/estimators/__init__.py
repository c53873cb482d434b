"""Signals of whether an answer is right, and the evidence that they share."""
