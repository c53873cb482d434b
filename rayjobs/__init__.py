"""The jobs: one module each, with `run(settings)`, and the Ray wiring that they share."""
