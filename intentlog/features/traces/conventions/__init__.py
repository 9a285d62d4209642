"""The conventions by which spans describe agents. Each module's `read` gives a `Step`, or None."""

from intentlog.features.traces.conventions import ai_sdk, genai, openinference

# The first that knows a span has it. The other two also set some of GenAI's attributes.
CONVENTIONS = (openinference.read, ai_sdk.read, genai.read)
