// A Jupyter kernel for JavaScript and TypeScript. usage: node kernel.mjs CONNECTION_FILE LANGUAGE
//
// Cells run in the inspector's REPL mode, in which `await` works at the top level and a later cell
// may declare a name again.
import inspector from "node:inspector";
import { createRequire } from "node:module";
import path from "node:path";
import { StringDecoder } from "node:string_decoder";
import { pathToFileURL } from "node:url";
import util from "node:util";
import { Worker } from "node:worker_threads";

import { IMPORT, rewrite } from "./rewrite.mjs";

const RECEIVER = "__receive";
const INTERRUPTED = { ename: "Interrupted", evalue: "The cell was interrupted", traceback: [] };

const [connectionFile, language] = process.argv.slice(2);
const protocol = new Worker(new URL("protocol.mjs", import.meta.url), {
  workerData: { connectionFile, language },
});
const session = new inspector.Session();
session.connect();

const hide = (name, value) => Object.defineProperty(globalThis, name, { value, writable: true });
const localRequire = () => createRequire(path.join(process.cwd(), "cell.js"));

async function load(specifier) {
  const local = /^\.{0,2}\//.test(specifier);
  if (local || /^[a-z]+:/.test(specifier))
    return import(local ? pathToFileURL(path.resolve(specifier)) : specifier);
  const found = localRequire().resolve(specifier);
  return import(path.isAbsolute(found) ? pathToFileURL(found) : found);
}

function redirect(name) {
  const decoder = new StringDecoder();
  process[name].write = (data, ...rest) => {
    const text = typeof data === "string" ? data : decoder.write(data);
    if (text) protocol.postMessage({ name, text });
    if (typeof rest.at(-1) === "function") process.nextTick(rest.at(-1));
    return true;
  };
}

// The value behind one of the inspector's handles.
function valueOf({ objectId, value, unserializableValue }) {
  let received;
  hide(RECEIVER, (argument) => (received = argument));
  session.post("Runtime.evaluate", { expression: RECEIVER, objectGroup: "cell" }, (_, found) => {
    session.post("Runtime.callFunctionOn", {
      objectId: found.result.objectId,
      functionDeclaration: "function (argument) { this(argument); }",
      arguments: [{ objectId, value, unserializableValue }],
    });
  });
  return received;
}

function describeError(error) {
  if (!util.types.isNativeError(error))
    return { ename: "Error", evalue: util.format(error), traceback: [] };
  const lines = `${error.stack}`.split("\n");
  const ours = lines.findIndex((line) => /\(node:inspector|\/opt\/interpreter\//.test(line));
  const traceback = ours < 0 ? lines : lines.slice(0, ours);
  return { ename: `${error.name}`, evalue: `${error.message}`, traceback };
}

function describeValue(value) {
  if (value === undefined) return undefined;
  const data = { "text/plain": util.inspect(value, { depth: 4, maxStringLength: null }) };
  try {
    if (Array.isArray(value) || value?.constructor === Object)
      data["application/json"] = JSON.parse(JSON.stringify(value));
  } catch {
    // A cycle or a BigInt: the text has to do.
  }
  return data;
}

async function run(code) {
  const request = { expression: rewrite(code, language), replMode: true, objectGroup: "cell" };
  const { result, exceptionDetails } = await new Promise((resolve, reject) => {
    session.post("Runtime.evaluate", request, (e, outcome) => (e ? reject(e) : resolve(outcome)));
  });
  const value = valueOf(exceptionDetails?.exception ?? result);
  session.post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  if (exceptionDetails) throw value;
  return describeValue(await value);
}

protocol.on("message", ({ id, code, interrupt }) => {
  if (interrupt) protocol.postMessage({ id, error: INTERRUPTED });
  else
    run(code).then(
      (data) => protocol.postMessage({ id, data }),
      (error) => protocol.postMessage({ id, error: describeError(error) }),
    );
});
protocol.on("exit", () => process.exit(1));

hide(IMPORT, load);
hide("require", localRequire());
["stdout", "stderr"].forEach(redirect);
// A mistake in a timer or a forgotten promise must not cost the context its state.
process.on("uncaughtException", (error) => console.error(error));
