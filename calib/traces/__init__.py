"""The table of traces, and readers for users' files and the published formats."""
