from contextlib import ExitStack
from dataclasses import replace

import pytest
from serving import Upstream, client_of, fitted_policy, listening, write_wordy_model

from calib.serving.app import build_app
from calib.serving.service import Service
from calib.serving.traces import ServedTraces
from calib.storage import Location
from rayjobs.cli.main import parse_job
from rayjobs.runtime.resources import Pool
from rayjobs.serving.planning import plan_service
from rayjobs.stages.models import fitted


class InProcess(ServedTraces):
    def add(self, row):
        super().add(row)
        return True

    async def attach(self, feedback):
        return super().attach(feedback)


@pytest.fixture(scope="session")
def policy():
    return fitted_policy()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def upstream(stack):
    upstream = Upstream()
    upstream.url = f"http://127.0.0.1:{stack.enter_context(listening(upstream.app))}/v1"
    return upstream


@pytest.fixture
def plan(policy, tmp_path):
    """The plan and the settings of `calib serve FLAGS`, for a policy with these conditions."""

    def make(*flags, policy=policy, **holds_for):
        replace(policy, holds_for=replace(policy.holds_for, **holds_for)).save(tmp_path / "policy")
        settings = parse_job(["serve", "--policy", str(tmp_path / "policy"), *map(str, flags)])
        plan = plan_service(settings)
        return replace(plan, config=fitted(plan.config, Pool(1))), settings

    return make


@pytest.fixture
def served(plan, stack):
    """The official client of that server, in this process. The server is its `service`."""

    def start(*flags, key="", **holds_for):
        made, settings = plan(*flags, **holds_for)
        service = Service(made, InProcess(Location.of(settings.out)) if settings.out else None)
        app = build_app(service, key, settings.max_request_bytes, settings.timeout)
        client = client_of(f"http://127.0.0.1:{stack.enter_context(listening(app, at_end=service.close))}/v1")
        client.service = service
        return client

    return start


@pytest.fixture
def proxy(served, upstream):
    return lambda *flags, **options: served("--model", "small", "--base-url", upstream.url, *flags, **options)


@pytest.fixture(scope="session")
def wordy_model(tiny_model, tmp_path_factory):
    return write_wordy_model(tiny_model, tmp_path_factory.mktemp("wordy"))
