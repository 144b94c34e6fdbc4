// The listening side of ZeroMQ's wire protocol (ZMTP 3.0, no security), as much as a kernel needs.
import net from "node:net";

const GREETING_SIZE = 64;
const MORE = 1;
const LONG = 2;
const COMMAND = 4;

function frame(body, flags) {
  const long = body.length > 255;
  const head = Buffer.alloc(long ? 9 : 2);
  head[0] = flags | (long ? LONG : 0);
  if (long) head.writeBigUInt64BE(BigInt(body.length), 1);
  else head[1] = body.length;
  return [head, body];
}

function introduction(socketType) {
  const greeting = Buffer.alloc(GREETING_SIZE);
  greeting.set([0xff], 0);
  greeting.set([0x7f, 3, 0], 9);
  greeting.write("NULL", 12);
  const length = String.fromCharCode(0, 0, 0, socketType.length);
  const ready = Buffer.from(`\x05READY\x0bSocket-Type${length}${socketType}`);
  return Buffer.concat([greeting, ...frame(ready, COMMAND)]);
}

class Peer {
  #socket;
  #onMessage;
  #pieces = [];
  #size = 0;
  #needed = GREETING_SIZE;
  #greeted = false;
  #parts = [];

  constructor(socket, socketType, onMessage) {
    this.#socket = socket;
    this.#onMessage = onMessage;
    socket.on("data", (piece) => this.#take(piece));
    socket.on("error", () => socket.destroy());
    socket.write(introduction(socketType));
  }

  send(parts) {
    const last = parts.length - 1;
    const frames = parts.flatMap((part, i) => frame(Buffer.from(part), i < last ? MORE : 0));
    this.#socket.write(Buffer.concat(frames));
  }

  #take(piece) {
    this.#pieces.push(piece);
    this.#size += piece.length;
    if (this.#size < this.#needed) return;
    let data = Buffer.concat(this.#pieces).subarray(this.#greeted ? 0 : GREETING_SIZE);
    this.#greeted = true;
    for (;;) {
      const start = data[0] & LONG ? 9 : 2;
      this.#needed = start;
      if (data.length < start) break;
      this.#needed += start === 9 ? Number(data.readBigUInt64BE(1)) : data[1];
      if (data.length < this.#needed) break;
      if (!(data[0] & COMMAND)) this.#parts.push(data.subarray(start, this.#needed));
      if (!(data[0] & (COMMAND | MORE))) this.#onMessage(this.#parts.splice(0), this);
      data = data.subarray(this.#needed);
    }
    this.#pieces = [data];
    this.#size = data.length;
  }
}

// `address` is as net.Server takes it; `onMessage` gets the parts of a message and its sender.
export function listen(address, socketType, onMessage) {
  net.createServer((socket) => new Peer(socket, socketType, onMessage)).listen(address);
}
