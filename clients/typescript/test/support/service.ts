/** Clients of the real service that pytest starts, and a proxy that misbehaves in front of it. */

import { once } from "node:events";
import http, { type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { Client, type ClientOptions, type Episode } from "../../src/index.js";
import { fromPytest } from "./env.js";

export const URL_OF_SERVICE = fromPytest("INTENTLOG_URL");

export function connect(t: TestContext, options: Partial<ClientOptions> = {}): Client {
  const log = Client.fromEnv({ warn: () => {}, ...options });
  t.after(() => log.close());
  return log;
}

export async function listed<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

export async function texts(episode: Episode): Promise<(string | null)[]> {
  return (await listed(episode.segments())).map((segment) => segment.text);
}

export function numbers(count: number): string[] {
  return Array.from({ length: count }, (_, n) => String(n));
}

export interface Exchange {
  body: Buffer;
  response: ServerResponse;
  /** Send the request to the service, and return its reply without passing that on. */
  forward(): Promise<IncomingMessage>;
  pass(): Promise<void>;
}

export class FaultProxy {
  url = "";
  handle: (exchange: Exchange) => unknown = ({ pass }) => pass();

  /** Return a proxy, a client behind it, and a new episode as seen through it and directly. */
  static async start(t: TestContext, options: Partial<ClientOptions> = {}) {
    const proxy = new FaultProxy();
    const server = http.createServer((request, response) => {
      proxy.#serve(request, response).catch(() => response.destroy());
    });
    await once(server.listen(0, "127.0.0.1").unref(), "listening");
    proxy.url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    const log = connect(t, { url: proxy.url, ...options });
    t.after(() => server.close().closeAllConnections());
    const direct = await connect(t).openEpisode({ agent: "tester" });
    return { proxy, log, direct, episode: log.episode(direct.id) };
  }

  /** Handle the next requests with these, one each, and then pass the rest. */
  next(...handlers: FaultProxy["handle"][]): void {
    this.handle = (exchange) => (handlers.shift() ?? exchange.pass)(exchange);
  }

  async #serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const body = await buffer(request);
    const forward = async () => {
      const { method, headers, url: path } = request;
      const sent = http.request(URL_OF_SERVICE, { method, headers, path, agent: false }).end(body);
      response.on("close", () => sent.on("error", () => {}).destroy());
      return (await once(sent, "response"))[0] as IncomingMessage;
    };
    const pass = async () => {
      const reply = await forward();
      response.writeHead(reply.statusCode ?? 500, reply.headers).flushHeaders();
      reply.pipe(response);
    };
    await this.handle({ body, response, forward, pass });
  }
}

export function loseRequest({ response }: Exchange): void {
  response.destroy();
}

export async function loseReply({ forward, response }: Exchange): Promise<void> {
  await buffer(await forward());
  response.destroy();
}

export function replyWith(status: number, headers = {}, body = "<html>A proxy</html>") {
  return ({ response }: Exchange) => response.writeHead(status, headers).end(body);
}
