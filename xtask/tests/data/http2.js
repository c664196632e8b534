// An HTTP/2 server that answers as gRPC does, with a trailer. It has TLS on its first port, and none on its second.
"use strict";
const fs = require("node:fs");
const http2 = require("node:http2");

/**
 * @param {import("node:http2").Http2ServerRequest} request
 * @param {import("node:http2").Http2ServerResponse} response
 */
function answer(request, response) {
  response.addTrailers({ "grpc-status": "0" });
  response.write(`${request.headers.authorization === "Bearer the-real-key" ? "known" : "unknown"} `);
  request.pipe(response);
}

const [secure, plain] = process.argv.slice(2).map(Number);
const identity = { key: fs.readFileSync("tls.key"), cert: fs.readFileSync("tls.crt") };
http2.createSecureServer(identity, answer).listen(secure, "127.0.0.1", () => http2.createServer(answer).listen(plain, "127.0.0.1"));
