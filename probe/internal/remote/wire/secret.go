package wire

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"unicode/utf8"
)

// MinSecretLength guards against guessing: whoever poses as a server gets one proof to try guesses on.
const MinSecretLength = 32

// Secret is what the two ends of a network connection share.
type Secret struct{ key []byte }

// NewSecret refuses a text that is too short.
func NewSecret(text string) (Secret, error) {
	if length := utf8.RuneCountInString(text); length < MinSecretLength {
		return Secret{}, fmt.Errorf("the secret has %d characters and needs at least %d: make one with `openssl rand -hex 24`", length, MinSecretLength)
	}
	return Secret{key: []byte(text)}, nil
}

// RandomSecretText returns a fresh secret of 192 bits.
func RandomSecretText() string {
	var random [24]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return hex.EncodeToString(random[:])
}
