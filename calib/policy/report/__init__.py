"""The reports of `fit` and of `evaluate --policy`."""
