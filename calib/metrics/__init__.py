"""Calibration, selective prediction and significance."""
