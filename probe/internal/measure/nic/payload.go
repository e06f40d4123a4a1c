package nic

import (
	"bytes"
	"encoding/binary"
	"io"
	"time"

	"fabricprobe/probe/internal/facts/pairrun"
)

// chunkBytes is how much pattern is made at a time, so that large buffers cost no memory beside them.
const chunkBytes = 256 << 10

// pattern is an endless run of pseudo-random bytes, any part of which can be made on its own (SplitMix64).
type pattern uint64

// at fills p with the bytes from offset on. The offset must be a multiple of 8.
func (seed pattern) at(p []byte, offset int) {
	var word [8]byte
	for index := uint64(offset / 8); len(p) > 0; index++ {
		z := uint64(seed) + (index+1)*0x9e3779b97f4a7c15
		z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		binary.LittleEndian.PutUint64(word[:], z^z>>31)
		p = p[copy(p, word[:]):]
	}
}

// fill writes the first length bytes of the pattern to a buffer. A seed of zero writes nothing.
func (seed pattern) fill(buffer io.WriterAt, length int) error {
	chunk := make([]byte, min(length, chunkBytes))
	for offset := 0; seed != 0 && offset < length; offset += len(chunk) {
		part := chunk[:min(len(chunk), length-offset)]
		seed.at(part, offset)
		if _, err := buffer.WriteAt(part, int64(offset)); err != nil {
			return err
		}
	}
	return nil
}

// span is a part of a target, and the place in the pattern that it came from.
type span struct {
	slot, at, from, length int
}

// inspect holds spans of a buffer against the pattern. A write is acknowledged before the receiving
// NIC has put it in memory, so a difference counts only if it is still there a moment later.
func (seed pattern) inspect(buffer io.ReaderAt, spans []span) (pairrun.Damage, error) {
	const settle = 50 * time.Millisecond
	damage, err := seed.compare(buffer, spans)
	if err != nil || damage.Wrong == 0 {
		return damage, err
	}
	time.Sleep(settle)
	return seed.compare(buffer, spans)
}

func (seed pattern) compare(buffer io.ReaderAt, spans []span) (damage pairrun.Damage, err error) {
	size := min(spans[0].length, chunkBytes)
	got, want := make([]byte, size), make([]byte, size)
	for _, s := range spans {
		for done := 0; done < s.length; done += size {
			n := min(size, s.length-done)
			if _, err := buffer.ReadAt(got[:n], int64(s.at+done)); err != nil {
				return damage, err
			}
			seed.at(want[:n], s.from+done)
			damage.Checked += n
			if bytes.Equal(got[:n], want[:n]) {
				continue
			}
			for i := range n {
				if got[i] == want[i] {
					continue
				}
				damage.Wrong++
				if damage.Wrong == 1 {
					damage.Slot, damage.Offset, damage.Got, damage.Want = s.slot, done+i, got[i], want[i]
				}
			}
		}
	}
	return damage, nil
}
