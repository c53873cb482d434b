"""A policy in front of a model, behind OpenAI's API. It knows nothing of the web server that runs it."""
