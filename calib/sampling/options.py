"""From plain options to the objects that ask a model for answers and confidences."""

from dataclasses import replace
from typing import Literal

from calib.engines.protocol import EngineConfig, Sampling
from calib.engines.registry import Ability, can
from calib.errors import InputError
from calib.models.chat import Chat
from calib.models.loading import check_round_trip, load_tokenizer
from calib.questions.query import Query
from calib.sampling.confidence import ConfidenceReader
from calib.sampling.reasoning import PLACEHOLDER, STEP_BY_STEP, ReasoningPrompt
from calib.sampling.verbal import VerbalAnswerer
from calib.storage import Location
from calib.traces.readers import read_traces
from calib.traces.scorers import Scorer
from calib.verbal.elicitation import Elicitation, load_elicitation, stored_prompt, trained_folder
from calib.verbal.prompts import DEFAULT_PROMPT, Example, Prompt, load_prompt
from calib.verbal.provenance import answering_prompt
from calib.verbal.scale import Readout, ScaleName


def load_chat(config: EngineConfig) -> Chat | None:
    """None for a server, which applies the template itself."""
    if not can(config, Ability.READS_ANY_TOKEN):
        return None
    tokenizer = load_tokenizer(config.model, trust_remote_code=config.trust_remote_code)
    check_round_trip(tokenizer)
    return Chat(tokenizer, config.template_args)


def reasoning_prompt(
    *, prompt: str | None, system_prompt: str | None, examples: str | None, asks_for_box: bool = True
) -> ReasoningPrompt:
    template = STEP_BY_STEP if asks_for_box else PLACEHOLDER
    if prompt:
        template = Location.of(prompt).read_text().replace("\r\n", "\n").strip()
    return ReasoningPrompt(template, system_prompt, _examples(examples, "question", "response"))


def confidence_reader(
    config: EngineConfig,
    chat: Chat,
    *,
    prompt: str | None = None,
    scale: ScaleName | Literal["auto"] = "auto",
    readout: Readout | None = None,
) -> ConfidenceReader:
    """For answers that exist, which another model may have given."""
    elicitation = load_elicitation(
        chat, config.adapter, model=config.model, prompt=prompt, scale=scale, readout=readout
    )
    scorer = Scorer(config.adapter, trained_folder(config.model), config.model, prompt, scale, readout)
    return ConfidenceReader(elicitation, scorer)


def verbal_answerer(
    config: EngineConfig,
    chat: Chat | None,
    sampling: Sampling,
    *,
    prompt: str | None = None,
    system_prompt: str | None = None,
    examples: str | None = None,
    scale: ScaleName | Literal["auto"] = "auto",
    readout: Readout | None = None,
    wording: ScaleName | None = None,
    answer_with: str = "base",
    seed: int = 0,
) -> VerbalAnswerer:
    """The keywords are `generate`'s settings of the same names."""
    reader, thinks = None, False
    if chat:
        elicitation = confidence_reader(config, chat, prompt=prompt, scale=scale, readout=readout).elicitation
        text = _adjusted(elicitation.prompt, system_prompt, examples)
        scorer = Scorer(config.adapter, trained_folder(config.model))
        reader = ConfidenceReader(replace(elicitation, prompt=text), scorer)
        thinks = thinks_first(chat, elicitation)
    else:
        text = _adjusted(load_prompt(prompt or DEFAULT_PROMPT), system_prompt, examples)
    answering = config.adapter if answer_with == "adapter" else None
    return VerbalAnswerer(text, sampling, reader, wording, seed, answering, thinks, system_prompt)


def thinks_first(chat: Chat, elicitation: Elicitation) -> bool:
    """An adapter that was trained on answers without thinking gets those, if the model can give them."""
    return chat.thinking is not None and (elicitation.thinks or chat.thinking.is_required)


def second_answerer(
    config: EngineConfig,
    chat: Chat | None,
    sampling: Sampling,
    inputs: list[str],
    prompt: str | None,
    seed: int,
) -> VerbalAnswerer:
    """It has the prompt of the first answers, so that a change in accuracy is not the prompt's doing."""
    text = load_prompt(prompt) if prompt else answering_prompt(inputs)
    if text is None:
        folder = trained_folder(config.adapter, config.model)
        text = stored_prompt(folder) if folder else load_prompt(DEFAULT_PROMPT)
    thinks = bool(chat and chat.thinking)
    return VerbalAnswerer(text, sampling, seed=seed, answering_adapter=config.adapter, thinks=thinks)


def _adjusted(prompt: Prompt, system_prompt: str | None, examples: str | None) -> Prompt:
    if system_prompt:
        prompt = replace(prompt, instructions=f"{system_prompt}\n\n{prompt.instructions}")
    if found := _examples(examples, "question", "response", "confidence"):
        prompt = replace(prompt, examples=tuple(Example(*example) for example in found))
    return prompt


def _examples(source: str | None, *columns: str) -> tuple[tuple, ...]:
    """Each one's `columns`, of which the first is the question, with its passage."""
    if not source:
        return ()
    table = read_traces([source], required=columns)
    if gap := next((name for name in columns if table[name].null_count), None):
        raise InputError(f"An example in {source} has no {gap}.")
    return tuple(
        (Query.of(row).transcript(), *(row[name] for name in columns[1:])) for row in table.to_pylist()
    )
