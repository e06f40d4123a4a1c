package nic

import (
	"bytes"
	"encoding/binary"
	"testing"
)

// A peer of another release checks these very bytes. The words are SplitMix64's second and third for this seed.
func TestThePatternIsThatOfVersion1(t *testing.T) {
	want := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, 3203168211198807973), 9817491932198370423)[:13]
	got := make([]byte, len(want))
	if pattern(1234567).at(got, 8); !bytes.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}
