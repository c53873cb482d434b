"""Goes once its users import `Answerer`."""

from calib.sampling.answers import Answerer

Asking = Answerer
