"""A callback handler that records LangChain and LangGraph runs, and a vector store."""

from importlib.util import find_spec

if not find_spec("langchain_core"):
    raise ModuleNotFoundError(
        "This needs the `langchain` extra. Install intentlog again as `intentlog[langchain]`.",
        name="langchain_core",
    )

from intentlog.client import sigterm
from intentlog.integrations.langchain.handler import IntentlogHandler
from intentlog.integrations.langchain.vector_store import IntentlogVectorStore
from intentlog.integrations.recording.backlog import NotRecorded

__all__ = ["IntentlogHandler", "IntentlogVectorStore", "NotRecorded"]

# Servers make their handlers on worker threads, where no signal handler can be installed.
sigterm.install()
