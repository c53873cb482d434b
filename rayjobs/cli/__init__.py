"""The command line, and what a job shows in the terminal."""
