// Tests the function run. test_run.py has the same for Python.
"use strict";

const assert = require("node:assert/strict");
const { test } = require("node:test");
const lateack = require("../node");

const nothing = { output: null, emits: [], error: "", seconds: 0, stage: "", checkpoints: [] };

/**
 * @param {Error} error
 * @returns {lateack.Stage}
 */
const throwing = (error) => (cast) => {
  cast.emit({ method: "mail" });
  throw error;
};

test("data, fields and output", async () => {
  /** @param {lateack.Cast} cast */
  async function stage(cast) {
    cast.emit({ data: Uint8Array.of(255) });
    return [cast.data, cast.attempt, cast.stage];
  }
  const got = await lateack.run(stage, { big: 2n ** 70n, gone: undefined }, { attempt: 3 });
  assert.deepEqual(got, { ...nothing, next: "next", output: [{ big: 2n ** 70n }, 3, "stage"], emits: [{ data_base64: "/w==" }] });
});

test("outcomes", async () => {
  const emits = [{ method: "mail" }];
  /** @type {[Error, object][]} */
  const cases = [
    [new lateack.Finish(1), { next: "finish", output: 1, emits }],
    [new lateack.Snooze(5, 1), { next: "snooze", output: 1, emits, seconds: 5 }],
    [new lateack.Goto("b"), { next: "goto", emits, stage: "b" }],
    [new lateack.RetryAfter("busy", 5), { next: "retry", error: "busy", seconds: 5 }],
    [new lateack.Permanent("why"), { next: "dead", error: "why" }],
    [new lateack.Fail("no"), { next: "fail", error: "no" }],
  ];
  for (const [outcome, want] of cases) {
    assert.deepEqual(await lateack.run(throwing(outcome)), { ...nothing, ...want });
  }
});

test("checkpoints keep their follow-ups", async () => {
  /** @param {lateack.Cast} cast */
  async function stage(cast) {
    cast.emit({ method: "kept" });
    await cast.checkpoint(cast.saved + 1);
    cast.emit({ method: "dropped" });
    throw new lateack.Fail(`at ${cast.saved}`);
  }
  const got = await lateack.run(stage, null, { results: { stage: 1 } });
  assert.deepEqual(got, { ...nothing, next: "fail", error: "at 2", emits: [{ method: "kept" }], checkpoints: [2] });
});

test("other errors are thrown", () => assert.rejects(lateack.run(throwing(new RangeError())), RangeError));

test("the output must be JSON", async () => assert.equal((await lateack.run(() => NaN)).next, "dead"));
