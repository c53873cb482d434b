"""One protocol for generating text, on vLLM, transformers or an OpenAI-compatible server."""
