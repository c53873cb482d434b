"""The run folder: its identity, its lock and its tracking."""
