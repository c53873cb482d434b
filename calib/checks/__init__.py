"""What `calib check` tries before a long job."""
