// The stages of the conformance suite. stages.py has the same in Python.
"use strict";

const fs = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");
const lateack = require("../../../../workers/node");

/** @param {lateack.Cast} cast */
function noteStart(cast) {
  fs.writeFileSync(`${cast.id}.new`, String(process.pid));
  fs.renameSync(`${cast.id}.new`, `${cast.id}.started`);
}

function goWrong() {
  throw new TypeError("it went wrong");
}

/** @type {lateack.Stage} */
function act(cast) {
  cast.emit({ id: `${cast.id}/child`, method: "fields", data: Uint8Array.of(255, 0) });
  const isFirst = cast.attempt === 1 && !("act" in cast.results);
  if (cast.id === "finish") throw new lateack.Finish("early");
  if (cast.id === "snooze" && isFirst) throw new lateack.Snooze(0.001, "dozed");
  if (cast.id === "goto") throw new lateack.Goto("results", "jumped");
  if (cast.id === "retry-after") throw new lateack.RetryAfter("busy", 3600);
  if (cast.id === "permanent") throw new lateack.Permanent("look at this");
  if (cast.id === "fail") throw new lateack.Fail("refused");
  if (cast.id === "error" || (cast.id === "error-once" && isFirst)) goWrong();
  if (cast.id === "not-json" || cast.id === "unsaved") return NaN;
  if (cast.id === "too-large") return "x".repeat(5 << 20);
  if (cast.id === "bad-follow-up") cast.emit({ metod: "echo" });
  return [cast.attempt, cast.results.act ?? null];
}

/**
 * Fails after each checkpoint, more often than its policy would allow without them.
 * @param {lateack.Cast} cast
 */
async function count(cast) {
  const reached = cast.saved ?? 0;
  if (reached === 4) return cast.saved;
  cast.emit({ id: `${cast.id}/kept-${reached}`, method: "echo" });
  await cast.checkpoint(reached + 1);
  cast.emit({ id: `${cast.id}/dropped-${reached}`, method: "echo" });
  throw new Error(`stumbled at ${cast.saved}`);
}

/** @param {lateack.Cast} cast */
async function countForEver(cast) {
  for (;;) {
    await cast.checkpoint((cast.saved ?? 0) + 1);
    noteStart(cast);
    await sleep(20);
  }
}

/** @param {lateack.Cast} cast */
function undoEcho(cast) {
  const facts = [cast.undo?.state, cast.undo?.committed, cast.results[cast.stage] ?? null, cast.idempotency_key !== cast.undo?.idempotency_key];
  cast.emit({ id: `${cast.id}/undid-${cast.stage}`, method: "echo", data: facts });
}

/** @param {lateack.Cast} cast */
async function wait(cast) {
  noteStart(cast);
  console.log("waiting as", cast.id);
  while (!fs.existsSync(`${cast.id}.open`)) {
    await sleep(20, null, { signal: cast.stopping });
  }
  return cast.attempt;
}

/**
 * The first try never ends. A later one says whether the first one's process is still there.
 * @type {lateack.Stage}
 */
function hang(cast) {
  if (fs.existsSync(`${cast.id}.started`)) {
    return fs.existsSync(`/proc/${fs.readFileSync(`${cast.id}.started`)}`);
  }
  noteStart(cast);
  return Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
}

/** @type {Record<string, lateack.Stage>} */
const stages = {
  act,
  wait,
  wait_async: wait,
  hang,
  count,
  count_for_ever: countForEver,
  undo_echo: undoEcho,
  echo: (cast) => cast.data,
  results: (cast) => cast.results,
  trace: (cast) => cast.trace.traceparent,
  fields: (c) => [
    ...[c.id, c.method, c.stage, c.attempt, c.key, c.group, c.parent, c.is_call, c.data, c.data_base64, c.after],
    ...[c.meta.colour ?? null, c.idempotency_key.length],
  ],
  talk(cast) {
    console.log("out of", cast.id);
    console.error("err of", cast.id);
    fs.writeSync(1, "from no try\n");
  },
  flood() {
    for (let i = 0; i < 2000; i++) {
      console.log("tagged ".repeat(100));
    }
    return "survived";
  },
};

lateack.serve(stages, { concurrency: Number(process.argv.at(-1)) });
