// Jupyter's messaging protocol. It has a thread of its own, so that output flows and interrupts
// arrive while a cell keeps the main thread busy.
import crypto from "node:crypto";
import fs from "node:fs";
import inspector from "node:inspector";
import { parentPort, workerData } from "node:worker_threads";

import { listen } from "./zmtp.mjs";

const DELIMITER = "<IDS|MSG>";
const VERSION = "5.3";
const BUSY_AFTER_MS = 200;
const PARENT_CHECK_MS = 2000;

const connection = JSON.parse(fs.readFileSync(workerData.connectionFile, "utf8"));
const session = crypto.randomUUID();
const subscribers = new Set();
const cells = [];
let parent = {};
let count = 0;
let terminator;
let terminating = false;

const mainThread = new inspector.Session();
mainThread.connectToMainThread();

function sign(parts) {
  const hmac = crypto.createHmac("sha256", connection.key);
  parts.forEach((part) => hmac.update(part));
  return connection.key ? hmac.digest("hex") : "";
}

function send(peers, type, content, cause) {
  const header = { msg_id: crypto.randomUUID(), msg_type: type, date: new Date() };
  const sender = { session, username: "", version: VERSION };
  const parts = [{ ...header, ...sender }, cause, {}, content].map((part) => JSON.stringify(part));
  for (const peer of peers) peer.send([DELIMITER, sign(parts), ...parts]);
}

const publish = (type, content, cause = parent) => send(subscribers, type, content, cause);
const setState = (state, cause) => publish("status", { execution_state: state }, cause);

function reply({ peer, header }, content) {
  send([peer], header.msg_type.replace(/request$/, "reply"), content, header);
  setState("idle", header);
}

function beginCell() {
  const { header, content } = cells[0];
  parent = header;
  setState("busy", header);
  if (!content.silent) publish("execute_input", { code: content.code, execution_count: ++count });
  parentPort.postMessage({ code: content.code, id: header.msg_id });
}

function endCell({ id, data, error }) {
  if (terminating || id !== cells[0]?.header.msg_id) return;
  clearTimeout(terminator);
  const cell = cells.shift();
  const counted = { execution_count: count };
  if (error) publish("error", error);
  else if (data && !cell.content.silent)
    publish("execute_result", { data, metadata: {}, ...counted });
  reply(cell, { status: error ? "error" : "ok", ...counted, ...error });
  if (cells.length) beginCell();
}

// Termination strikes whatever runs next, so the cell lasts until it has struck, and the main thread
// is given something to run in case it has become idle.
function terminate(request) {
  terminating = true;
  mainThread.post("Runtime.terminateExecution", () => {
    terminating = false;
    parentPort.postMessage(request);
  });
  parentPort.postMessage(request);
}

// The main thread ends a cell that is only waiting. If it does not answer, it is in a loop.
function interrupt() {
  if (!cells.length) return;
  const request = { interrupt: true, id: cells[0].header.msg_id };
  parentPort.postMessage(request);
  clearTimeout(terminator);
  if (!terminating) terminator = setTimeout(terminate, BUSY_AFTER_MS, request);
}

const answers = {
  kernel_info_request: () => ({
    protocol_version: VERSION,
    implementation: "cubicle",
    language_info: { name: workerData.language, version: process.versions.node },
  }),
  interrupt_request: interrupt,
  shutdown_request: () => void setImmediate(() => process.kill(process.pid, "SIGKILL")),
};

function onRequest(frames, peer) {
  const [signature, ...parts] = frames.slice(frames.findIndex((f) => `${f}` === DELIMITER) + 1);
  if (parts.length < 4 || `${signature}` !== sign(parts.slice(0, 4))) return;
  const request = { peer, header: JSON.parse(parts[0]), content: JSON.parse(parts[3]) };
  const type = request.header.msg_type;
  if (type === "execute_request") {
    if (cells.push(request) === 1) beginCell();
  } else if (Object.hasOwn(answers, type)) {
    setState("busy", request.header);
    reply(request, { status: "ok", ...answers[type]() });
  }
}

function address(channel) {
  const port = connection[`${channel}_port`];
  return connection.transport === "ipc" ? `${connection.ip}-${port}` : { host: connection.ip, port };
}

parentPort.on("message", (message) => (message.name ? publish("stream", message) : endCell(message)));
listen(address("iopub"), "PUB", (_, peer) => subscribers.add(peer));
listen(address("hb"), "REP", (parts, peer) => peer.send(parts));
for (const channel of ["shell", "control", "stdin"]) listen(address(channel), "ROUTER", onRequest);

const launcher = process.ppid;
setInterval(() => process.ppid !== launcher && process.kill(process.pid, "SIGKILL"), PARENT_CHECK_MS);
