"""Ways to start a Ray cluster for calib."""
