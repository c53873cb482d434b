"""ConfTuner: teaching a model to state an honest confidence."""
