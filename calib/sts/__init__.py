"""Sequential Temperature Scaling, and the speculative decoding that it calibrates."""
