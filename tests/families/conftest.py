from contextlib import contextmanager
from functools import cache

import pytest
from families.tiny import build

from calib.engines.protocol import EngineConfig
from calib.engines.start import start_engine


@pytest.fixture(scope="session")
def family_folder(tmp_path_factory):
    return cache(lambda name: build(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="package")
def family_engine(family_folder):
    """A family's configuration and its running engine, which tests share."""
    engines = []

    @cache
    def start(name, dtype="float32"):
        config = EngineConfig(family_folder(name), "transformers", dtype=dtype, max_batch=4)
        engines.append(start_engine(config))
        return config, engines[-1]

    yield start
    for engine in engines:
        engine.close()


@pytest.fixture
def saying():
    """Has a running engine write a given text, which no random model would, and then end."""

    @contextmanager
    def script(engine, text):
        tokenizer, append = engine.chat.tokenizer, engine.append
        tokens = [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]
        engine.append = lambda trace, _: append(trace, tokens[len(trace.tokens)])
        try:
            yield
        finally:
            del engine.append

    return script
