"""The reports of training and of redoing answers."""
