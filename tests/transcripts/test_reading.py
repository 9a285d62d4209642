"""Reading transcripts in each format and encoding. The samples are model-written."""

import gzip
import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from intentlog.protocol.messages.reading import MESSAGE_MEDIA_TYPE
from intentlog.protocol.text import PASSAGE_CHARS_MAX, readable
from intentlog.transcripts import conversation, json_stream, reader
from intentlog.transcripts.conversation import Conversation, Skip
from intentlog.transcripts.identity import Identity
from intentlog.transcripts.sources import Source, Sources
from tests.support.passages import passages

OPENAI = [
    {"role": "user", "content": "Grüße\u2028👋"},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"bro'}}]},
    {"role": "tool", "content": [{"type": "text", "text": "ok"}], "extra": 2**64 + 1},
]
IMAGE = {"type": "image", "source": {"type": "base64", "data": "iVBORw0KGgo="}}
ANTHROPIC = [
    {
        "role": "user",
        "content": [IMAGE, {"type": "text", "text": "see data:image/png;base64,iVBO"}],
    },
    {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm", "signature": "c2ln"}]},
    {"role": "assistant", "content": [{"type": "tool_use", "name": "f", "input": {"q": "é"}}]},
    {"role": "user", "content": [{"type": "tool_result", "content": [{"text": "ok"}]}]},
]
ANTHROPIC_READS = [
    "user CONVERSATION [image]\nsee [image/png]",
    "assistant REASONING hm",
    'assistant CONVERSATION f({"q": "é"})',
    "user ARTIFACT ok",
]
EVENTS = [{"type": "summary", "summary": "x"}, {"type": "system", "subtype": "turn_duration"}]
EVENTS += [{"type": m["role"], "message": m, "sessionId": "s"} for m in ANTHROPIC]
LANGCHAIN = [
    {"type": "human", "content": "hi", "additional_kwargs": {}},
    {"type": "ai", "content": "", "tool_calls": [{"name": "f", "args": {"q": 1}, "id": "1"}]},
    {"type": "tool", "content": "ok", "tool_call_id": "1"},
    {"type": "chat", "content": "no", "role": "critic", "additional_kwargs": {}},
]
LANGCHAIN_READS = [
    "user CONVERSATION hi",
    'assistant CONVERSATION f({"q": 1})',
    "tool ARTIFACT ok",
    "critic CONVERSATION no",
]


def dumpd(fields):
    name = ["langchain", "schema", "messages", f"{fields['type'].title()}Message"]
    return {"lc": 1, "type": "constructor", "id": name, "kwargs": fields}


def node(parent, text, time=None, role="user"):
    content = {"content_type": "text", "parts": [text]}
    message = {"author": {"role": role}, "create_time": time, "content": content}
    return {"parent": parent, "message": message}


TREE = {
    "old2": node("old", "older answer", 2, "assistant"),
    "new": node("hidden", "edited", 3),
    "loop": node("loop", "in a cycle"),
    "root": {"parent": None, "message": None},
    "old": node("hidden", "first try", 1),
    "hidden": node("root", "", role="system"),
}
TREE_READS = [
    "system CONVERSATION ",
    "user CONVERSATION edited",
    "user ANNOTATION first try",
    "assistant ANNOTATION older answer",
    "user ANNOTATION in a cycle",
]
OPENAI_READS = [
    "user CONVERSATION Grüße\u2028👋",
    'assistant CONVERSATION f({"bro)',
    "tool ARTIFACT ok",
]

# Each is the values of a file, and how its one conversation reads.
SAMPLES = {
    "openai": ([OPENAI], OPENAI_READS),
    "openai lines": (OPENAI, OPENAI_READS),
    "openai request": ([{"model": "m", "messages": OPENAI}], OPENAI_READS),
    "anthropic": (
        [{"messages": ANTHROPIC, "system": [{"type": "text", "text": "be brief"}]}],
        ["system CONVERSATION be brief", *ANTHROPIC_READS],
    ),
    "events": (EVENTS, ANTHROPIC_READS),
    "sharegpt": (
        [
            [
                {
                    "id": 1,
                    "conversations": [
                        {"from": "human", "value": "a"},
                        {"from": "gpt", "value": "b"},
                    ],
                }
            ]
        ],
        ["user CONVERSATION a", "assistant CONVERSATION b"],
    ),
    "langchain dicts": ([[{"type": m["type"], "data": m} for m in LANGCHAIN]], LANGCHAIN_READS),
    "langchain dumpd": ([list(map(dumpd, LANGCHAIN))], LANGCHAIN_READS),
    "langchain flat": (LANGCHAIN, LANGCHAIN_READS),
    "chatgpt": ([[{"mapping": TREE, "current_node": "new", "title": "T"}]], TREE_READS),
    "chatgpt with no current node": ([{"mapping": TREE}], TREE_READS),
}


def lines(values, **options):
    return "\n".join(json.dumps(value, ensure_ascii=False, **options) for value in values)


def split(found):
    found = list(found)
    skips = [item for item in found if isinstance(item, Skip)]
    return [item for item in found if isinstance(item, Conversation)], skips


def read(data):
    file = io.BytesIO(data if isinstance(data, bytes) else data.encode())
    return split(reader.read([Source("chat.json", file.read, named=True)]))


def key_of(found):
    return list(Identity(found, "secret").thread_keys())[-1]


def findings(skips):
    return [f"{skip.where}: {skip.why}" for skip in skips if skip.finding]


def summaries(found):
    return [f"{m.role} {m.type} {readable(m.content, MESSAGE_MEDIA_TYPE)}" for m in found]


def values(found):
    return [json.loads(message.content) for message in found]


@pytest.fixture(params=[5, json_stream._WINDOW])
def window(request, monkeypatch):
    """Set the JSON reader's buffer size. A tiny one splits every token across reads."""
    monkeypatch.setattr(json_stream, "_WINDOW", request.param)
    return request.param


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_reads_the_same_however_it_is_saved(name, window):
    said, expected = SAMPLES[name]
    plain, pretty, keys = lines(said), lines(said, indent=2, sort_keys=True), set()
    for saved in (
        plain,
        pretty.replace("\n", "\r\n"),
        pretty.encode("utf-8-sig"),
        pretty.encode("utf-16"),
        plain.encode("utf-16-be"),
        "\n".join(map(json.dumps, said)),
        "\r\n \r\n" + plain.replace("\n", "\r\r") + "\n",
        plain.replace("\n", "\n\ufeff"),
    ):
        [found], skips = read(saved)
        assert (summaries(found), len(found), findings(skips)) == (expected, len(expected), [])
        keys.add(key_of(found))
    assert len(keys) == 1


def test_messages_are_whole_and_all_else_is_reported():
    odd = [{"role": "user", "content": "cut \ud83d", "history": [OPENAI[0]]}, *OPENAI]
    for field, value in (("tools", [1]), ("role", "support")):
        [found], [skip] = read(json.dumps({"messages": odd, field: value}))
        assert (values(found), skip.why) == (odd, f"fields beside the messages: {field} (1)")
        assert (json.loads(found.fields), skip.recorded) == ({field: value}, True)
    [found], [skip] = read(lines(EVENTS))
    assert values(found) == EVENTS[2:]
    assert skip.why == "bookkeeping: summary (1), turn_duration (1)"
    [found], [skip] = read(json.dumps({"mapping": TREE, "title": "\0\ud800"}))
    assert (values(found)[1], found.title) == (TREE["new"], " ?")
    assert "nodes with no message (1)" in skip.why


@pytest.mark.parametrize(
    "item", [{"note": 1}, {"type": "user"}, {"a": "b", "type": "plan"}, "hi", 5]
)
def test_an_item_in_no_known_format_is_recorded_whole_and_reported(item):
    around = [OPENAI[0], item, OPENAI[0]]
    for saved in (lines(around), json.dumps(around), json.dumps({"messages": around})):
        [found], [skip] = read(saved)
        assert (values(found), skip.recorded, skip.finding) == (around, True, False)
        assert (
            summaries(found)[1]
            == f"unknown ANNOTATION {item if item == 'hi' else json.dumps(item)}"
        )
    for alone in (json.dumps(item), lines([{"messages": OPENAI}, item])):
        assert len(findings(read(alone)[1])) == 1


def test_conversations_that_are_only_alike_are_told_apart():
    alike = [{"id": 1, "messages": OPENAI}, {"id": 1, "messages": OPENAI[:2]}]
    alike += [{"id": 2, "messages": OPENAI}, {"messages": OPENAI, "system": "s"}, OPENAI]
    assert len({key_of(read(json.dumps(one))[0][0]) for one in alike}) == len(alike)
    twice, _ = read(lines([OPENAI] * 2))
    assert [found.title for found in twice] == ["chat.json", "chat.json #2"]
    assert key_of(twice[0]) != key_of(twice[1])
    mixed, _ = read(lines({"role": "user", "sessionId": name} for name in "abab"))
    assert [[m["sessionId"] for m in values(found)] for found in mixed] == [["a", "a"], ["b", "b"]]


@pytest.mark.slow
@pytest.mark.parametrize("at", [0, 1, 3])
@pytest.mark.parametrize("whole", [OPENAI[1], {"messages": OPENAI[1:]}], ids=["message", "chat"])
def test_a_truncated_line_is_reported_and_the_other_lines_are_read(whole, at, window):
    line = json.dumps(whole)
    for length in range(1, len(line)):
        rows = [line] * 3
        rows.insert(at, line[:length])
        found, skips = read("\n".join(rows))
        assert sum(map(len, found)) == 3 * len(whole.get("messages", [whole])), length
        [finding] = findings(skips)
        assert finding.startswith(f"chat.json, line {at + 1}"), length


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        (b"Traceback:", "line 2, column 1: not valid JSON"),
        (b'{"role": ""}', "line 2: its role is not"),
        (b'{"role": "user", "content": "a", "content": "b"}', "line 2: an object has the key"),
        (b'{"role": "user", "content": "\xe9"}', "line 2, column 30: not valid UTF-8"),
        (b'{"role": "user", "content": %s}' % (b"[" * 5000 + b"]" * 5000), "nested too deeply"),
        (b'{"role": "user", "n": %s}' % (b"1" * 5000), "line 2: Exceeds the limit"),
        (b'{"role": "user", "content": "%s"}' % (b"x" * 20_000), "and the limit is 20,000"),
        (b'{"role": "user", "content": ["%s"]}' % (b'\\"]' * 100_000), "line 2: it is too large"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_with_its_cause(bad, says, monkeypatch):
    monkeypatch.setattr(conversation, "CONTENT_BYTES_MAX", 20_000)
    monkeypatch.setattr(reader, "MESSAGE_CHARS_MAX", 60_000)
    good = json.dumps(OPENAI[0]).encode()
    [found], skips = read(b"\n".join([good, bad, good]))
    [finding] = findings(skips)
    assert (len(found), says in finding) == (2, True), finding


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_cut_export_gives_its_whole_conversations_and_never_half_of_one(indent):
    text = json.dumps([{"messages": OPENAI[1:]}] * 2, indent=indent)
    for length in range(1, len(text), 3):
        found, skips = read(text[:length])
        assert [values(one) for one in found] in ([], [OPENAI[1:]], [OPENAI[1:]] * 2), length
        assert len(findings(skips)) == 1, length
    assert found


_KEYS = ["role", "content", "type", "messages", "mapping", "message", "system", "id", "title"]
_KEYS += ["data", "parent", "author", "from", "value", "sessionId", "name", "input", "kwargs"]


@given(
    st.lists(
        st.recursive(
            st.sampled_from(
                [None, 1, 1e300, "user", "ai", "\ud800", "constructor", node("id", "x")]
            ),
            lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(_KEYS), inner),
            max_leaves=12,
        ),
        max_size=3,
    )
)
def test_any_json_is_imported_or_reported(said):
    found, skips = read("\n".join(map(json.dumps, said)))
    assert found or skips
    for message in (message for one in found for message in one):
        cut = list(passages(message.content, MESSAGE_MEDIA_TYPE))
        assert all(0 < len(passage) <= PASSAGE_CHARS_MAX for passage in cut)


def test_folders_and_archives(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in {
        "in/b/chat.json": lines(OPENAI).encode(),
        "in/a/chat.json": lines(OPENAI[:1]).encode(),
        "in/c.jsonl.gz": gzip.compress(lines(OPENAI[:2]).encode()),
        "in/cut.json.gz": gzip.compress(lines(OPENAI).encode())[:-9],
        "in/cut.zip": b"PK\x03\x04",
        "in/notes.txt": b"",
        "in/.git/x.json": b"",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(data)
    Path("in/loop").symlink_to(".")
    with zipfile.ZipFile("in/export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("user.json", '{"id": "u"}')
        archive.writestr("conversations.json", json.dumps([{"mapping": TREE}]))
        archive.writestr("chat.html", "")
    found, skips = split(reader.read(Sources([Path("in")])))
    assert [(one.source, len(one)) for one in found] == [
        ("in/a/chat.json", 1),
        ("in/b/chat.json", 3),
        ("in/c.jsonl.gz", 2),
        ("in/export.zip/conversations.json", 5),
    ]
    assert [skip.where for skip in skips if skip.finding] == ["in/cut.json.gz", "in/cut.zip"]
    harmless = {Path(skip.where).name for skip in skips if not skip.finding}
    assert harmless == {".git", "chat.html", "conversations.json", "user.json", "loop", "notes.txt"}


def test_a_skipped_file_that_may_be_a_conversation_is_a_finding(tmp_path):
    possible_chats = [".agent/sessions/chat.jsonl", ".chat.jsonl", "notes.txt"]
    harmless = [".git/chat.jsonl", ".DS_Store", "._chat.jsonl", "README.md"]
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        for name in possible_chats + harmless:
            archive.writestr(name, lines(OPENAI))
        archive.extractall(tmp_path / "in")
    for source in (tmp_path / "in", tmp_path / "in.zip"):
        found, skips = split(reader.read(Sources([source])))
        named = [Path(skip.where).relative_to(source).parts[0] for skip in skips if skip.finding]
        assert (found, len(skips), named) == ([], 7, [".agent", ".chat.jsonl", "notes.txt"])
    [conversation], _ = split(reader.read(Sources([tmp_path / "in/.agent"])))
    assert len(conversation) == len(OPENAI)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["lines", "conversation", "conversations", "tree"])
def test_reading_keeps_little_of_its_input_in_memory(shape):
    said = [{"role": "user", "content": f"{n}{'x' * 20_000}"} for n in range(600)]
    tree = {str(n): node(str(n - 1), m["content"]) for n, m in enumerate(said)}
    whole = {"conversation": said, "conversations": [[m] for m in said], "tree": {"mapping": tree}}
    data = (lines(said) if shape == "lines" else json.dumps(whole[shape])).encode()
    tracemalloc.start()
    try:
        found = reader.read([Source("big", io.BytesIO(data).read, named=True)])
        count = sum(1 for one in found for _ in one)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (count, peak < len(data) / 3) == (600, True), peak


def test_public_transcripts(public_data):
    found, skips = split(reader.read(Sources([public_data / "transcripts"])))
    tree, *shared, agent = found
    assert (findings(skips), tree.title, len(agent)) == ([], "Assist user with summary", 24)
    assert [message.type for message in tree] == ["CONVERSATION"] * 7 + ["ANNOTATION"] * 5
    assert summaries(tree)[3] == "user CONVERSATION hi again"
    originals = json.loads((public_data / "transcripts/sharegpt_cot.json").read_text())
    assert list(map(values, shared)) == [one["conversations"] for one in originals]


@pytest.mark.parametrize(
    ("before", "more", "expected"),
    [
        ("assistant", {}, ["42"]),
        ("user", {}, ["42", "42"]),
        ("assistant", {"structured_output": {"n": 42}}, ["42", '42\n{"n": 42}']),
    ],
)
def test_a_runs_result_is_bookkeeping_only_if_it_is_a_copy(before, more, expected):
    said = {"type": before, "message": {"role": before, "content": "42"}}
    result = {"type": "result", "subtype": "success", "result": "42", **more}
    [conversation], _ = read(lines([said, result]))
    assert [readable(one.content, MESSAGE_MEDIA_TYPE) for one in conversation] == expected
