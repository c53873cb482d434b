"""Loading models and tokenizers, chat templates, and running a shared prefix once."""
