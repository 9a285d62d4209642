"""The logs of agents and the exports of chat services. The samples are model-written."""

import json

import pytest
from agents import Agent, RunConfig, Runner, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic_ai import Agent as PydanticAgent

from intentlog.protocol.messages.model import Part
from intentlog.protocol.messages.reading import read_item
from tests.transcripts.test_reading import findings, lines, read, summaries


def claude(role, content):
    return {"type": role, "sessionId": "s", "message": {"role": role, "content": content}}


def queued(text):
    return {"type": "queue-operation", "operation": "enqueue", "sessionId": "s", "content": text}


def item(kind, **fields):
    return {"type": "response_item", "payload": {"type": kind, **fields}}


def codex(stage, **fields):
    return {"type": f"item.{stage}", "item": {"type": "command_execution", **fields}}


def gemini(id_, kind, content, **more):
    return {"id": id_, "timestamp": "t", "type": kind, "content": content, **more}


def webui(parent, role, text, time):
    return {"parentId": parent, "childrenIds": [], "role": role, "content": text, "timestamp": time}


SAID = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "On it"}],
}
OUTPUT = [{"functionResponse": {"name": "ls", "response": {"output": "a.txt"}}}]
TOOLS = [{"id": "k", "name": "ls", "args": {}, "result": OUTPUT}]
THOUGHTS = [{"subject": "Plan", "description": "List it"}]
GEMINI = [
    gemini("1", "user", "Files?"),
    gemini("2", "gemini", "", thoughts=THOUGHTS, toolCalls=TOOLS),
]
GEMINI_READS = [
    "user CONVERSATION Files?",
    'assistant CONVERSATION Plan\nList it\nls({})\n{"output": "a.txt"}',
]
OPENHANDS = [
    {"id": 0, "source": "user", "action": "message", "args": {"content": "Count"}},
    {"id": 1, "source": "environment", "observation": "agent_state_changed", "content": ""},
    {"id": 2, "source": "agent", "action": "run", "args": {"command": "wc", "thought": "Easy"}},
    {"id": 3, "source": "agent", "cause": 2, "observation": "run", "content": "14"},
]
OPENHANDS_READS = [
    "user CONVERSATION Count",
    'assistant CONVERSATION Easy\nrun({"command": "wc"})',
    "tool ARTIFACT 14",
]
NODES = {
    "q": webui(None, "user", "A name?", 1),
    "old": webui("q", "assistant", "Rex", 2),
    "new": webui("q", "assistant", "Fido", 3),
}

SAMPLES = {
    "claude code": (
        [
            *(queued("Go"), claude("user", "Go"), queued("Stop"), claude("assistant", "Going")),
            {"type": "queue-operation", "operation": "remove"},
            {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Stop"}},
            queued("Never delivered"),
        ],
        [
            *("user CONVERSATION Go", "assistant CONVERSATION Going"),
            *("user CONVERSATION Stop", "user CONVERSATION Never delivered"),
        ],
    ),
    "responses": (
        [
            {"type": "session_meta", "payload": {"id": "r"}},
            {"type": "event_msg", "payload": {"type": "token_count"}},
            item("local_shell_call", call_id="c", action={"command": ["ls"]}),
            item("local_shell_call_output", call_id="c", output="a.txt"),
            item("mcp_call", name="find", arguments="{}", output="found"),
            item("file_search_call", queries=["tax"], results=[{"text": "form 7"}]),
            item("code_interpreter_call", code="1+1", outputs=[{"type": "logs", "logs": "2"}]),
            item("computer_call", action={"type": "click"}),
            item("agent_message", author="scout", content=[{"type": "input_text", "text": "Seen"}]),
            {"object": "response", "output": [SAID, {"type": "web_search_call", "action": "q"}]},
        ],
        [
            'assistant CONVERSATION local_shell({"command": ["ls"]})',
            "tool ARTIFACT a.txt",
            "assistant CONVERSATION find({})\nfound",
            'assistant CONVERSATION file_search(["tax"])\nform 7',
            'assistant CONVERSATION code_interpreter(1+1)\n{"logs": "2", "type": "logs"}',
            'assistant CONVERSATION computer({"type": "click"})',
            "scout CONVERSATION Seen",
            "assistant CONVERSATION On it\nweb_search(q)",
        ],
    ),
    "codex exec": (
        [
            {"type": "thread.started", "thread_id": "x"},
            codex("started", id="0", command="ls"),
            codex("completed", id="0", command="ls", aggregated_output="a.txt"),
            {"type": "turn.completed"},
            codex("completed", id="0", type="reasoning", text="A later turn reuses ids"),
            codex("started", id="1", command="sleep"),
        ],
        [
            "assistant CONVERSATION command_execution(ls)\na.txt",
            "assistant REASONING A later turn reuses ids",
            "assistant CONVERSATION command_execution(sleep)",
        ],
    ),
    "tool events": (
        [
            {"type": "tool_call", "toolName": "Grep", "parameters": {"q": 1}},
            {"type": "tool_result", "value": {"lines": 2}},
            {"type": "completion", "finalText": "Two"},
        ],
        [
            'assistant CONVERSATION Grep({"q": 1})',
            'tool ARTIFACT {"lines": 2}',
            "assistant CONVERSATION Two",
        ],
    ),
    "gemini": (
        [
            {
                "contents": [
                    {"role": "model", "parts": [{"text": "Hm", "thought": True}]},
                    {"role": "model", "parts": [{"functionCall": {"name": "ls", "args": {}}}]},
                    {"role": "user", "parts": OUTPUT},
                ]
            }
        ],
        [
            *("assistant REASONING Hm", "assistant CONVERSATION ls({})"),
            'user ARTIFACT {"output": "a.txt"}',
        ],
    ),
    "gemini cli": ([{"sessionId": "g", "projectHash": "0", "messages": GEMINI}], GEMINI_READS),
    "gemini cli lines": (
        [
            {"sessionId": "g", "projectHash": "0"},
            *(GEMINI[0], gemini("2", "gemini", ""), {"$set": {"lastUpdated": "t"}}, GEMINI[1]),
        ],
        GEMINI_READS,
    ),
    "openhands": ([OPENHANDS], OPENHANDS_READS),
    "openhands lines": ([{"instance_id": "i", "history": OPENHANDS}], OPENHANDS_READS),
    "open webui": (
        [[{"title": "Dog", "chat": {"history": {"messages": NODES, "currentId": "new"}}}]],
        ["user CONVERSATION A name?", "assistant CONVERSATION Fido", "assistant ANNOTATION Rex"],
    ),
    "claude.ai": (
        [
            {
                "uuid": "c",
                "name": "Dog",
                "chat_messages": [
                    {
                        "sender": "human",
                        "text": "Read it",
                        "attachments": [{"file_name": "a.txt", "extracted_content": "Vet bill"}],
                    }
                ],
            }
        ],
        ["user CONVERSATION Read it\na.txt\nVet bill"],
    ),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_gives_all_that_was_said(name):
    said, expected = SAMPLES[name]
    for saved in (lines(said), lines(said, indent=2, sort_keys=True).encode("utf-16")):
        [found], skips = read(saved)
        assert (summaries(found), len(found), findings(skips)) == (expected, len(expected), [])
        assert found.title == ("Dog" if name in ("open webui", "claude.ai") else "chat.json")


def test_an_empty_conversation_is_a_finding_only_if_its_fields_may_hold_one():
    chat = {"messages": [{"role": "user", "content": "Hi"}]}
    assert findings(read(lines([chat, {"chat_messages": [], "account": {"uuid": "a"}}]))[1]) == []
    assert len(findings(read(lines([chat, {"history": [], "instruction": "Add"}]))[1])) == 1


def test_a_message_has_its_role_text_reasoning_calls_and_results():
    blocks = [
        {"type": "reasoning", "reasoning": "Think"},
        {"type": "text", "text": "Say"},
        {"type": "tool_use", "id": "c", "name": "f", "input": {"q": 1}},
        {"type": "tool_result", "tool_use_id": "c", "content": "No", "is_error": True},
        {"type": "hologram", "shape": "cube"},
    ]
    message = read_item({"type": "ai", "content": blocks})
    assert (message.role, message.reasoning) == ("assistant", "Think")
    assert message.text == 'Say\n{"type": "hologram", "shape": "cube"}'
    assert message.calls == [Part("call", '{"q": 1}', "f", "c")]
    assert message.results == [Part("result", "No", None, "c", failed=True)]


def refund(order: int) -> str:
    return "paid"


async def test_pydantic_ais_own_messages():
    result = await PydanticAgent("test", tools=[refund]).run("Refund it")
    [found], skips = read(result.all_messages_json())
    assert (summaries(found), skips) == (
        [
            *("user CONVERSATION Refund it", 'assistant CONVERSATION refund({"order": 0})'),
            *("tool ARTIFACT paid", 'assistant CONVERSATION {"refund":"paid"}'),
        ],
        [],
    )


async def test_the_agents_sdks_own_input_list():
    model = ScriptedModel(
        [[function_call("refund", {"order": 7}, call_id="c")], [assistant_message("Done")]]
    )
    agent = Agent("support", model=model, tools=[function_tool(refund)])
    result = await Runner.run(agent, "Refund it", run_config=RunConfig(tracing_disabled=True))
    [found], skips = read(json.dumps(result.to_input_list()))
    assert (summaries(found), skips) == (
        [
            *("user CONVERSATION Refund it", 'assistant CONVERSATION refund({"order":7})'),
            *("tool ARTIFACT paid", "assistant CONVERSATION Done"),
        ],
        [],
    )


@pytest.mark.parametrize(
    "message",
    [
        {"role": "user", "message": "one", "payload": {"text": "two"}},
        {"role": "user", "content": "one", "type": "note", "data": {"content": "two"}},
        {"role": "user", "text": "one two", "inline_data": {}},
        {"role": "tool", "content": "one", "output": "two"},
        {"role": "tool", "content": None, "result": "one two"},
        {"role": "user", "content": [{"type": "tool_result", "text": "one", "output": "two"}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "content": None, "output": "one two"}],
        },
        {"role": "assistant", "content": "one", "function": {"name": "f", "arguments": "two"}},
        {"role": "assistant", "content": "one", "function_call": {"name": "f", "args": "two"}},
        {"role": "assistant", "content": "one", "functionCall": {"name": "two"}},
        {"type": "function_call", "name": "one", "args": "two"},
        {"from": "observation", "value": "one", "text": "two"},
        claude("user", "one") | {"summary": "two"},
        {"message": {"author": {"role": "user"}, "content": {"parts": ["one"]}, "text": "two"}},
    ],
)
def test_text_beside_a_call_a_result_or_a_wrapper_is_read_once(message):
    text = str(read_item(message))
    assert (text.count("one"), text.count("two")) == (1, 1)


def test_a_prompt_that_waits_twice_in_the_queue_counts_twice():
    [found], _ = read(lines([queued("Go on")] * 2 + [claude("user", "Go on")] * 2))
    assert [message.is_draft for message in found] == [False, False]
