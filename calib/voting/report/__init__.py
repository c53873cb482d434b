"""The reports of `vote` and `sweep`."""
