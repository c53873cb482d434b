"""The errors that reach a user as a message, with no traceback."""


class InputError(Exception):
    """Bad input or settings. The message names the file, row or setting, and the fix."""


class JobError(Exception):
    """A job could not finish although its input was sound. What it had saved is kept."""


class EngineDied(Exception):
    """An engine can serve no more requests. That is never a row's fault: its process must be restarted."""


class RiskExceeded(Exception):
    """New labelled answers clearly break a policy's promise. The report was written."""
