"""`calib.serving` as a Ray Serve application."""
