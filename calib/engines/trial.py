"""One call to a server before a job, so that what every call would meet is met once."""

from contextlib import closing
from dataclasses import replace

from calib.engines.protocol import TOP_LOGPROBS, EngineConfig, Request, Sampling, generate
from calib.engines.replies import NO_LOGPROBS, WITHOUT_LOGPROBS
from calib.engines.start import start_engine
from calib.errors import InputError
from calib.traces.schema import Status

GREETING = {"role": "user", "content": "Hello"}
PLAIN_REQUEST = Request([GREETING], Sampling(16, temperature=1))
REFUSALS = ("BadRequest", "UnprocessableEntity", "APIConnection")


def try_server(config: EngineConfig, request: Request) -> tuple[EngineConfig, list[str]]:
    """The configuration that the server takes, and what to tell the user of it.

    The call is the job's own, but for its last turn, which is one that needs no long answer.
    """
    impatient = replace(config, max_batch=1, engine_args={"max_retries": 2} | config.engine_args)
    with closing(start_engine(impatient)) as engine:
        (completion,) = generate(engine, [replace(request, messages=[*request.messages[:-1], GREETING])])
    if completion.error == NO_LOGPROBS:
        raise InputError(f"The server gives no log-probabilities for {config.model}. {WITHOUT_LOGPROBS}")
    if completion.status == Status.PROMPT_TOO_LONG or str(completion.error).startswith(REFUSALS):
        raise InputError(
            f"A trial call to {config.model} failed. Check the address and settings. {completion.error}"
        )
    facts, notes = getattr(engine, "facts", {}), []
    if refused := [name for name in facts.get("left_out", ()) if config.engine_args.get(name, 0) is not None]:
        instead = " The limit goes as max_tokens." if "max_completion_tokens" in refused else ""
        notes.append(
            f"The server does not support {', '.join(refused)} for {config.model}, so calls leave "
            f"that out and the server's own defaults hold.{instead}"
        )
    if (given := facts.get("top_logprobs", TOP_LOGPROBS)) < TOP_LOGPROBS:
        notes.append(
            f"The server gives only {given} of {TOP_LOGPROBS} top log-probabilities, so token "
            "confidences are estimates, not comparable with another server's."
        )
    learnt = getattr(engine, "config", impatient).engine_args.copy()
    if "max_retries" not in config.engine_args:
        del learnt["max_retries"]
    return replace(config, engine_args=learnt), notes
