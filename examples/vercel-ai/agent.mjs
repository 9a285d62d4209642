// A support agent on Vercel's AI SDK, which records itself through OpenTelemetry.
//
//   npm install
//   export OTEL_EXPORTER_OTLP_ENDPOINT=$INTENTLOG_URL
//   export OTEL_EXPORTER_OTLP_HEADERS="Authorization=Bearer%20$INTENTLOG_TOKEN"
//   node agent.mjs

import { OTLPTraceExporter as JsonExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { OTLPTraceExporter as ProtobufExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, stepCountIs, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { z } from "zod";

const useJson = process.env.OTEL_EXPORTER_OTLP_PROTOCOL === "http/json";
const exporter = useJson ? new JsonExporter() : new ProtobufExporter();
const provider = new NodeTracerProvider({ spanProcessors: [new BatchSpanProcessor(exporter)] });
provider.register();

// A scripted model, so that this needs no key. Use any provider's in its place.
const replies = [
  { type: "tool-call", toolCallId: "c1", toolName: "track", input: '{"order": 1042}' },
  { type: "text", text: "It left Leeds on Monday." },
  { type: "text", text: "You are welcome." },
];
const model = new MockLanguageModelV3({
  doGenerate: async () => ({
    content: [replies.shift()],
    finishReason: { unified: "stop" },
    usage: { inputTokens: { total: 30 }, outputTokens: { total: 8 } },
    warnings: [],
  }),
});

const track = tool({
  inputSchema: z.object({ order: z.number() }),
  execute: async ({ order }) => ({ order, left: "Leeds", day: "Monday" }),
});

const messages = [];
for (const content of ["Where is order 1042?", "Thanks."]) {
  messages.push({ role: "user", content });
  const { text, response } = await generateText({
    model,
    system: "You answer questions about orders.",
    messages,
    tools: { track },
    stopWhen: stepCountIs(3),
    experimental_telemetry: {
      isEnabled: true,
      functionId: "support", // The agent.
      metadata: { sessionId: "ticket-42", userId: "customer-7" }, // The thread and the subject.
    },
  });
  messages.push(...response.messages);
  console.log(text);
}
await provider.shutdown(); // It returns once the spans are committed.
