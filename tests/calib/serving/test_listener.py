"""The replica's own web server."""

import asyncio

import openai
import pytest
from serving import KEY, user

from calib.errors import InputError, JobError
from calib.serving.app import build_app
from calib.serving.listener import Gate, Listener, listening_socket
from calib.serving.service import Service


def test_it_bounds_its_queue_frees_the_places_of_callers_who_leave_and_drains(plan, upstream):
    service, statuses = Service(plan("--model", "m", "--base-url", upstream.url)[0]), []
    app = build_app(service, KEY, 10_000, 60)

    async def until(condition):
        while not condition():
            await asyncio.sleep(0.005)

    async def check():
        socket = listening_socket("127.0.0.1", 0)
        port = socket.getsockname()[1]
        with pytest.raises(InputError, match="Change --host or --port"):
            listening_socket("127.0.0.1", port)
        gate = Gate(app, 2, 1, service.check_health, lambda status, _: statuses.append(status))
        listener = Listener(gate, socket, 10)
        client = openai.AsyncOpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key=KEY, max_retries=0)

        def ask(text="?"):
            return asyncio.create_task(client.chat.completions.create(model="m", messages=user(text)))

        upstream.is_stuck = True
        callers = [ask() for _ in range(3)]
        await until(lambda: upstream.waiting == 2 and not gate.room)
        with pytest.raises(openai.RateLimitError, match="Too many calls"):
            await ask()
        for caller in callers:
            caller.cancel()
        await until(lambda: gate.room == 3 and not upstream.waiting)
        upstream.is_stuck = False
        with pytest.raises(openai.APIStatusError, match="10,000 bytes"):
            await ask("?" * 5_000_000)
        health = f"http://127.0.0.1:{port}/-/healthz"
        assert await client.get(health, cast_to=str) == "success"
        service.fault = JobError()
        with pytest.raises(openai.InternalServerError):
            await client.get(health, cast_to=str)

        last = ask()
        await until(lambda: gate.room < 3 or last.done())
        await listener.close()
        assert (await last).calib["decision"] == "answer"
        listening_socket("127.0.0.1", port).close()  # a new replica can have the port at once
        await service.close()

    asyncio.run(asyncio.wait_for(check(), 20))
    assert statuses == [429, 499, 499, 499, 413, 200]
