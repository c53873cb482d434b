import json

import pandas as pd
import pytest

from calib.errors import InputError
from calib.questions.loading import load_questions
from calib.storage import Location
from calib.traces.readers import read_traces
from calib.traces.schema import KEY, write_parquet

SAID = [
    ("system", "Be brief."),
    ("user", "Hi"),
    ("assistant", "Hello"),
    ("user", "Is it 5?"),
    ("assistant", "No."),
]
CHAT = [{"role": role, "content": content} for role, content in SAID]
SHARE_GPT = {"system": "system", "user": "human", "assistant": "gpt"}
NEEDED = ["question", "response"]

LOGS = {
    "openai": {"messages": CHAT},
    "sharegpt": {"conversations": [{"from": SHARE_GPT[role], "value": text} for role, text in SAID]},
    "parts": {
        "messages": [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in SAID]
    },
    "some parts": {
        "messages": [*CHAT[:4], {"role": "assistant", "content": [{"type": "output_text", "text": "No."}]}]
    },
    "gemini": {
        "chat": [
            {"role": role.replace("assistant", "model"), "parts": [{"text": text}]} for role, text in SAID
        ]
    },
    "langchain": {
        "Conversation": [
            {"type": SHARE_GPT[role].replace("gpt", "ai"), "data": {"content": text}} for role, text in SAID
        ]
    },
    "json text": {"messages": json.dumps(CHAT)},
    "python text": {"messages": repr(CHAT)},
    "wrapped": {"conversation": {"messages": CHAT}},
    "transcript": {
        "dialogue": "Be brief.\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Is it 5?\n\nAssistant: No."
    },
    "response apart": {"messages": CHAT[:4], "response": "No."},
    "response twice": {"messages": CHAT, "question": "Is it 5?", "response": "No."},
    "response as a turn": {"prompt": CHAT[:4], "response": CHAT[4:]},
    "prompt and completion": {"prompt": CHAT[:4], "completion": CHAT[4:]},
    "whole reply": {"messages": CHAT[:4], "response": {"choices": [{"message": CHAT[4]}]}},
    "api call": {
        "request": {"model": "m", "messages": CHAT[:4]},
        "response": {"choices": [{"message": CHAT[4]}]},
    },
    "system apart": {"system": "Be brief.", "messages": CHAT[1:]},
    "history of pairs": {
        "system": "Be brief.",
        "history": [["Hi", "Hello"]],
        "question": "Is it 5?",
        "response": "No.",
    },
    "earlier turns": {"messages": CHAT[:3], "question": "Is it 5?", "response": "No."},
    "developer": {"messages": [{"role": "Developer", "content": "Be brief."}, *CHAT[1:]]},
}


@pytest.mark.parametrize("shape", LOGS)
def test_a_chat_however_it_was_logged(save, shape):
    source = save("a.jsonl", [LOGS[shape]])
    table = read_traces([source], required=NEEDED)
    assert table.select(["messages", *NEEDED]).to_pylist() == [
        {"messages": CHAT[:4], "question": "Is it 5?", "response": "No."}
    ]
    plain = read_traces([save("b.jsonl", [LOGS["openai"]])])
    assert read_traces([source], columns=["correct"])["question_id"] == plain["question_id"]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_chats_that_pandas_saved(tmp_path, suffix):
    frame, file = (
        pd.DataFrame({"messages": [CHAT, None], "question": [None, "Plain?"], "response": [None, "Yes."]}),
        tmp_path / f"a.{suffix}",
    )
    {"csv": frame.to_csv, "xlsx": frame.to_excel, "parquet": frame.to_parquet}[suffix](file)
    assert read_traces([file], columns=["messages", *NEEDED]).drop_columns(list(KEY)).to_pydict() == {
        "messages": [CHAT[:4], None],
        "question": ["Is it 5?", "Plain?"],
        "response": ["No.", "Yes."],
    }


def test_traces_with_conversations_read_back_the_same(save, tmp_path):
    table = read_traces([save("a.jsonl", [{"messages": CHAT, "context": ["One.", "Two."]}])])
    write_parquet(table, Location.of(tmp_path / "run/traces/0.parquet"))
    assert read_traces([tmp_path / "run"]).to_pylist() == table.to_pylist()


def test_tool_calls_and_their_results_are_kept_as_text(save):
    call = {"id": "c", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
    turns = [
        {"role": "user", "content": "Cold?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": {"degrees": -3}},
        {"role": "assistant", "content": "Yes."},
    ]
    (row,) = read_traces([save("a.jsonl", [{"messages": turns}])], required=NEEDED).to_pylist()
    assert (row["question"], row["response"]) == ("Cold?", "Yes.")
    assert row["messages"][1:] == [
        {
            "role": "assistant",
            "content": '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>',
        },
        {"role": "tool", "content": '{"degrees": -3}'},
    ]


def test_ids_cover_every_turn_and_the_context_and_plain_ones_stay(save):
    other = [CHAT[0], {"role": "user", "content": "Hey"}, *CHAT[2:]]
    rows = [
        {"messages": CHAT},
        {"messages": other},
        {"messages": CHAT, "context": "Within 7 days."},
        {"question": "Is it 5?", "context": [{"title": "Returns", "text": "Within 30 days."}]},
        {"question": "Is it 5?"},
        {"messages": CHAT[3:]},
    ]
    table = read_traces([save("a.jsonl", rows)]).to_pydict()
    assert table["sample"] == [0, 0, 0, 0, 0, 1]
    assert table["context"][3] == "Returns\nWithin 30 days."
    assert table["question_id"][4] == "3e7680d09264d497"


def test_an_image_is_refused_where_a_model_would_miss_it_and_else_named(save):
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": "data:"}}]
    source = save(
        "a.jsonl", [{"messages": CHAT}, {"messages": [{"role": "user", "content": parts}, CHAT[4]]}]
    )
    with pytest.raises(InputError, match=r"data row 2: .*not text \(image\)"):
        read_traces([source], required=NEEDED)
    notes = []
    assert read_traces([source], notes=notes)["question"][1].as_py() == "What is this?\n[image not shown]"
    assert "not text (image)" in notes[0]


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([{"role": "narrator", "content": "x"}], "data row 2: .*the role 'narrator'"),
        ([{"role": "user", "words": "x"}], "data row 2: .*no content, only role, words"),
        ('[{"role": "user", "content": "cut', "data row 2: .*cut short"),
    ],
)
def test_a_broken_conversation_is_named(save, messages, cause):
    with pytest.raises(InputError, match=cause):
        read_traces([save("a.jsonl", [{"messages": CHAT}, {"messages": messages}])])


def test_chats_that_nobody_answered_have_no_response(save):
    with pytest.raises(InputError, match="no column 'response'"):
        read_traces([save("a.jsonl", [{"messages": CHAT[:4]}])], required=NEEDED)


def test_a_count_of_messages_is_no_conversation(save):
    table = read_traces([save("a.csv", "question,messages,conversation\nWhy?,12,c-1\n")]).to_pydict()
    assert (table["question"], table["messages_original"], table["conversation"]) == (
        ["Why?"],
        ["12"],
        ["c-1"],
    )


@pytest.mark.parametrize(
    "question", ["User: Hi\nAssistant: Hello\nWho spoke first?", '[{"name": "Ann"}]', "[1, 2]"]
)
def test_a_question_that_looks_like_a_chat_stays_as_it_is(save, question):
    table = read_traces(
        [save("a.jsonl", [{"question": question, "prompt": [1, 2], "history": [{"edit": 1}]}])]
    )
    assert (table["question"].to_pylist(), "messages" in table.column_names) == ([question], False)


def test_a_tools_result_is_not_the_users_question(save):
    call = {"role": "assistant", "content": [{"type": "tool_use", "name": "count", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "content": "42"}]}
    (row,) = read_traces([save("a.jsonl", [{"messages": [CHAT[3], call, result, CHAT[4]]}])]).to_pylist()
    assert (row["question"], row["messages"][-1]) == ("Is it 5?", {"role": "tool", "content": "42"})


def test_options_and_a_named_system_prompt_are_part_of_what_was_asked(save):
    source = save("a.jsonl", [{"question": "Q", "options": ["x", "y"], "rules": "Be brief."}])
    table = read_traces([source])
    assert table["question"].to_pylist() == ["Q\nA. x\nB. y"]
    assert read_traces([source], columns=[])["question_id"] == table["question_id"]
    assert read_traces([source], rename={"system": "rules"})["messages"][0].as_py()[0] == CHAT[0]


@pytest.mark.parametrize(
    ("row", "told"),
    [
        ({"messages": CHAT, "response": "Yes."}, "last turn is left out"),
        ({"messages": CHAT, "question": "Billing"}, "last user turn is taken"),
    ],
)
def test_what_a_conversation_displaces_is_named(save, row, told):
    notes = []
    table = read_traces([save("a.jsonl", [row])], notes=notes)
    assert (table["messages"].to_pylist(), told in notes[0]) == ([CHAT[:4]], True)


def test_a_context_nested_too_deeply_is_named(save):
    source = save("a.jsonl", '{"question": "Q", "context": ' + "[" * 700 + "]" * 700 + "}")
    for read in (lambda: read_traces([source]), lambda: load_questions(source)):
        with pytest.raises(InputError, match="nested too deeply"):
            read()
