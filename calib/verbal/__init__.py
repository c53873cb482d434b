"""ConfTuner: a model states its confidence in words, and is trained until that confidence is honest."""
