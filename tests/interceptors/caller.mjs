// Makes the calls that callers.py asks for. Its argument is payments.proto's descriptors, in hex.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(new URL("../../clients/node/", import.meta.url));
const grpc = require("@grpc/grpc-js");
const { createFileRegistry, fromBinary, fromJson, toBinary } = require("@bufbuild/protobuf");
const { FileDescriptorSetSchema } = require("@bufbuild/protobuf/wkt");

const files = fromBinary(FileDescriptorSetSchema, Buffer.from(process.argv[2], "hex"));
const Request = createFileRegistry(files).getMessage("interceptors.Request");
const clients = new Map();
const calls = new Map();

function encode(request) {
  if (typeof request === "string") return Buffer.from(request, "hex");
  return Buffer.from(toBinary(Request, fromJson(Request, request)));
}

function start({ id, address, method, request, metadata, seconds }) {
  if (!clients.has(address)) {
    const options = { "grpc.enable_http_proxy": 0 };
    clients.set(address, new grpc.Client(address, grpc.credentials.createInsecure(), options));
  }
  const headers = new grpc.Metadata();
  for (const [name, value] of metadata) headers.add(name, value);

  // On the wire, a unary call is a stream of one reply.
  const deadline = Date.now() + seconds * 1000;
  const asHex = (bytes) => ({ hex: bytes.toString("hex") });
  const client = clients.get(address);
  const call = client.makeServerStreamRequest(method, encode, asHex, request, headers, {
    deadline,
  });
  calls.set(id, call);
  let reply = "";
  call.on("data", ({ hex }) => {
    reply += hex;
  });
  // The status says what the error would.
  call.on("error", () => {});
  call.on("status", ({ code, details, metadata }) => {
    const pairs = Object.entries(metadata.getMap());
    const trailers = Object.fromEntries(
      pairs.map(([name, value]) => [name, value.toString("hex")]),
    );
    setImmediate(() =>
      console.log(JSON.stringify({ id, code, message: details, trailers, reply })),
    );
  });
}

for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  if (order.method) start(order);
  else calls.get(order.id).cancel();
}
