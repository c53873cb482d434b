"""The reports of `speculate` and `sts`."""
