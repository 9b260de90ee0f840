package main

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
)

// key is the same as signer.js has. An item is a signature and then the message.
var key = ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))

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
