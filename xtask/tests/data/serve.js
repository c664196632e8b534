// Serves the Worker on loopback, with the environment as its variables.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import worker from "./worker.js";

createServer(async (incoming, outgoing) => {
  const { method, headers, url } = incoming;
  const body = (await text(incoming)) || undefined;
  const response = await worker.fetch(new Request(`http://localhost${url}`, { method, headers, body }), process.env);
  outgoing.writeHead(response.status).end(await response.text());
}).listen(Number(process.env.PORT), "127.0.0.1");
