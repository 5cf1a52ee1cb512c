// Usage: node perfetto_engine.js FOLDER < requests > replies
//
// FOLDER holds a build of Perfetto's UI. Its trace processor is written for a web worker, so
// this makes Node look like one. Both streams are TraceProcessorRpcStream messages.
"use strict";
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const folder = process.argv[2];
const requests = new Uint8Array(fs.readFileSync(0));
const output = process.stdout;

class LocalFileRequest {
  open(_method, url) {
    this.file = path.join(folder, path.basename(url));
  }
  send() {
    this.response = Uint8Array.from(fs.readFileSync(this.file)).buffer;
  }
}

console.log = console.error; // stdout carries only replies
delete globalThis.process; // the bundle refuses to start if it sees Node
Object.assign(globalThis, {
  self: globalThis,
  location: { href: "file:///" },
  WorkerGlobalScope: class {},
  XMLHttpRequest: LocalFileRequest,
});
const bundle = path.join(folder, "engine_bundle.js");
vm.runInThisContext(fs.readFileSync(bundle, "utf8"), bundle);

// The bundle finishes starting in a promise, which settles before this callback.
setImmediate(() => {
  const channel = { postMessage: (reply) => output.write(reply) };
  self.onmessage({ data: channel });
  channel.onmessage({ data: requests });
});
