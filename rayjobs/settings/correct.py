"""Settings of `correct`."""

from rayjobs.settings.redo import RedoSettings, Threshold


class CorrectSettings(RedoSettings):
    threshold: Threshold = 0.5
