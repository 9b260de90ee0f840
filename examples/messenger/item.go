package main

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"os"
)

// key stands in for the unit's wallet. It is no secret.
var key = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

// sign is the exec stage. It prints the message as a binary item, which is the
// signature and then the message, and the item's id.
func sign(message string) error {
	item := append(ed25519.Sign(key, []byte(message)), message...)
	return json.NewEncoder(os.Stdout).Encode(map[string]any{"id": itemID(item), "item": item})
}

func itemID(item []byte) string {
	digest := sha256.Sum256(item[:ed25519.SignatureSize])
	return base64.RawURLEncoding.EncodeToString(digest[:])
}

// verify returns the message in an item, if its signature is good.
func verify(item []byte) (m message, ok bool) {
	if len(item) < ed25519.SignatureSize {
		return m, false
	}
	signature, body := item[:ed25519.SignatureSize], item[ed25519.SignatureSize:]
	ok = ed25519.Verify(key.Public().(ed25519.PublicKey), body, signature) && json.Unmarshal(body, &m) == nil
	return m, ok
}
