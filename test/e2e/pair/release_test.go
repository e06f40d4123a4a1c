//go:build lab

package pair_test

import (
	"slices"
	"testing"

	"fabricprobe/test/simdev"
)

// It needs no guest, and has the tag only because it is slow.
func TestAfter200TestsTheServerHoldsWhatItHeldBefore(t *testing.T) {
	r := newRig(t, 1)
	r.serve([]string{token})
	idle := descriptors(t, r.server.Process.Pid)
	for i := range 200 {
		wantFindings(t, r.pair("-n", "5", "-s", "512", "-q", "4", "--test", []string{"bw", "reach", "lat", "bw"}[i%4]))
	}
	r.wantReleased(idle)
	if served := slices.DeleteFunc(r.QPs(), func(qp simdev.QP) bool { return qp.Node != "b" }); len(served) != 200+100*4+50 {
		t.Errorf("the server made %d QPs", len(served))
	}
	// Its workers freed these themselves, and left the kernel only the open device.
	left := r.Abandoned("b")
	wantEqual(t, "QPs, CQs and regions never freed", [3]int{left.QPs, left.CQs, left.MRs}, [3]int{})
}
