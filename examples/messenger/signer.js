// The unit's signer, as a worker.
"use strict";

const { createHash, createPrivateKey, sign } = require("node:crypto");
const lateack = require("../../workers/node");

// This stands in for the unit's wallet, and is no secret: an Ed25519 seed of zeros, behind its PKCS #8 header.
const key = createPrivateKey({
  key: Buffer.concat([Buffer.from("302e020100300506032b657004220420", "hex"), Buffer.alloc(32)]),
  format: "der",
  type: "pkcs8",
});

/**
 * Returns a binary item, which is the signature and then the message, and the item's id.
 * @param {object} message
 * @param {string} anchor keeps two equal messages apart
 */
function signedItem(message, anchor) {
  const body = Buffer.from(JSON.stringify({ ...message, Anchor: anchor }));
  const signature = sign(null, body, key);
  return {
    id: createHash("sha256").update(signature).digest("base64url"),
    item: Buffer.concat([signature, body]).toString("base64"),
  };
}

lateack.serve({
  "build-tx": (cast) => signedItem(cast.data, cast.idempotency_key),
  "build-success-tx": (cast) => {
    const notice = { Target: cast.data.From, Action: "Spawned", Process: cast.results["build-tx"].id };
    return signedItem(notice, cast.idempotency_key);
  },
});
