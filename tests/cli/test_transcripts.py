"""Files as people really save them."""

import json

import pytest

from intentlog import InvalidRequest
from intentlog.cli.transcripts import read_conversations

MESSAGES = [
    {"role": "user", "content": "Grüße\u2028👋"},
    {"role": "assistant", "content": None, "tool_calls": [{"function": {"arguments": '{"bro'}}]},
    {"role": "tool", "content": [{"type": "text", "text": "ok"}], "extra": 2**64 + 1},
]
PRETTY = json.dumps(MESSAGES, indent=2, ensure_ascii=False)
LINES = "\n".join(json.dumps(message, ensure_ascii=False) for message in MESSAGES)


def read(tmp_path, data):
    path = tmp_path / "chat.json"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_conversations(path)


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps({"model": "m", "messages": MESSAGES}),
        json.dumps({"history": MESSAGES}),
        PRETTY.replace("\n", "\r\n"),
        PRETTY.encode("utf-8-sig"),
        PRETTY.encode("utf-16"),
        PRETTY.encode("utf-16-be"),
        json.dumps([dict(reversed(message.items())) for message in MESSAGES]),
        LINES,
        "\r\n\r\n" + LINES.replace("\n", "\r\n\r\n") + "\r\n",
        LINES.replace("\n", "\n\ufeff"),
    ],
    ids=range(10),
)
def test_each_way_of_saving_reads_the_same(tmp_path, saved):
    [conversation] = read(tmp_path, saved)
    assert [json.loads(message.content) for message in conversation.messages] == MESSAGES
    assert [conversation] == read(tmp_path, PRETTY)


def test_each_line_may_be_a_conversation_even_the_same_one_twice(tmp_path):
    found = read(tmp_path, (json.dumps({"messages": MESSAGES}) + "\n") * 2)
    assert [conversation.title for conversation in found] == ["chat.json #1", "chat.json #2"]
    assert found[0].key != found[1].key


def test_a_lone_surrogate_is_kept(tmp_path):
    [conversation] = read(tmp_path, '{"role": "user", "content": "cut \\ud83d"}')
    assert json.loads(conversation.messages[0].content)["content"] == "cut \ud83d"


@pytest.mark.parametrize(
    ("saved", "says"),
    [
        ("", "is empty"),
        (LINES + '\n{"role": "user", "cont', "line 4.*not valid JSON"),
        (LINES + '\n{"note": 1}', "line 4: no messages"),
        ('[{"role": "user"}, {"from": "gpt"}]', "message 2: not a message"),
        ('{"role": "user", "content": "a", "content": "b"}', "'content' twice"),
        ('[\n{"role": "user", "content": "é"}]'.encode("cp1252"), "line 2: not valid UTF-8"),
        ("[" * 100_000, "too deeply"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, saved, says):
    with pytest.raises(InvalidRequest, match=f"chat.json.*{says}"):
        read(tmp_path, saved)
