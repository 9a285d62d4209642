// Just enough of a Redis client that the example needs no package. Use a real one in production:
// this one does not reconnect.
import net from "node:net";
import tls from "node:tls";

export async function connect(address) {
  const url = new URL(address);
  const where = { host: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port || 6379) };
  const socket = (url.protocol === "rediss:" ? tls : net).connect(where);
  const waiting = [];
  let buffer = Buffer.alloc(0);
  let failure;

  socket.on("data", (chunk) => {
    buffer = Buffer.concat([buffer, chunk]);
    for (let reply; (reply = parse(buffer, 0)); buffer = buffer.subarray(reply.end)) {
      const { resolve, reject } = waiting.shift();
      (reply.value instanceof Error ? reject : resolve)(reply.value);
    }
  });
  socket.on("error", (error) => (failure = error));
  socket.on("close", () => {
    failure ??= new Error("Redis closed the connection.");
    for (const { reject } of waiting.splice(0)) reject(failure);
  });
  socket.setTimeout(30_000, () => socket.destroy(new Error("Redis was silent for 30 s.")));

  const call = (...words) =>
    new Promise((resolve, reject) => {
      if (failure) return reject(failure);
      waiting.push({ resolve, reject });
      const parts = words.flatMap((word) => {
        const bytes = Buffer.from(typeof word === "number" ? String(word) : word);
        return [Buffer.from(`$${bytes.length}\r\n`), bytes, Buffer.from("\r\n")];
      });
      socket.write(Buffer.concat([Buffer.from(`*${words.length}\r\n`), ...parts]));
    });

  const login = [url.username || "default", url.password].map(decodeURIComponent);
  if (url.password) await call("AUTH", ...login);
  if (url.pathname.length > 1) await call("SELECT", url.pathname.slice(1));
  return { call, close: () => socket.destroy() };
}

// Returns the RESP2 value at `start` and where it ends, or nothing if it has not all arrived.
function parse(buffer, start) {
  const lineEnd = buffer.indexOf("\r\n", start);
  if (lineEnd < 0) return;
  const kind = String.fromCharCode(buffer[start]);
  const line = buffer.toString("utf8", start + 1, lineEnd);
  const count = Number(line);
  let end = lineEnd + 2;
  if (kind === "+") return { value: line, end };
  if (kind === "-") return { value: new Error(line), end };
  if (kind === ":") return { value: count, end };
  if (count < 0) return { value: null, end };
  if (kind === "$") {
    if (buffer.length < end + count + 2) return;
    return { value: buffer.toString("utf8", end, end + count), end: end + count + 2 };
  }
  const value = [];
  while (value.length < count) {
    const item = parse(buffer, end);
    if (!item) return;
    value.push(item.value);
    end = item.end;
  }
  return { value, end };
}
