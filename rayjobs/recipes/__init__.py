"""Chains of jobs: those that ship with calib, and how one is loaded."""
