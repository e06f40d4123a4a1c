package main

import (
	"bufio"
	"io"
	"testing"
)

func TestTheLogNeverBlocks(t *testing.T) {
	unread, to := io.Pipe()
	log, flush := unblockingLog(to)
	for range 10_000 {
		log("a caller\x1b")
	}
	flush()
	if line, err := bufio.NewReader(unread).ReadString('\n'); err != nil || line != `a caller\x1b`+"\n" {
		t.Errorf("%q, %v", line, err)
	}
}
