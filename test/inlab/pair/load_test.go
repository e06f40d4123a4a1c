//go:build lab || soak

package pair_test

import (
	"math"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/lab"
)

const rail1 = " -d rxe1 --remote-device rxe1 "

// outagesInASoak has the switch drop all of a rail for each of the lengths, and wants each timed to a second.
func outagesInASoak(f *fabric, lengths ...time.Duration) {
	const calm = 2 * time.Second
	total := 2 * calm
	for _, length := range lengths {
		total += length + calm + time.Second // A link may take a second to come back.
	}
	wait := f.start(rail1 + "--test bw --soak " + total.String())
	f.Node(1).WaitSending(f.t, 1)
	var planted []probe.Outage
	for _, length := range lengths {
		time.Sleep(calm)
		began := time.Now()
		f.Drop(f.t, lab.OnRail(1))
		time.Sleep(length)
		f.Drop(f.t, nil)
		planted = append(planted, probe.Outage{Time: began, Seconds: time.Since(began).Seconds()})
	}
	report := wait()
	f.wantFindings(report, "fail pair.intermittent rxe1:1")
	f.wantText(report, "completer_retry_err +", "retry_exceeded_err +")
	got := report.Links[0].Soak.Outages
	if len(got) != len(planted) {
		f.t.Fatalf("got %+v", got)
	}
	for i, want := range planted { // The guests' clocks are not this one's, so times count from the first outage.
		at, wantAt := got[i].Time.Sub(got[0].Time).Seconds(), want.Time.Sub(planted[0].Time).Seconds()
		f.t.Logf("an outage of %.2f s at %.2f s was timed as %.2f s at %.2f s", want.Seconds, wantAt, got[i].Seconds, at)
		if math.Abs(got[i].Seconds-want.Seconds) > 1 || math.Abs(at-wantAt) > 1 {
			f.t.Error("that is off by more than a second")
		}
	}
}

func readsAndSends(f *fabric) {
	for _, op := range []probe.Op{probe.OpRead, probe.OpSend} {
		report := f.pair(rail1 + "-n 10 -b --test bw --op " + string(op))
		f.wantFindings(report)
		if both := report.Links[0].Bandwidth[2]; both.Op != op || !both.Verified || both.Writes != 20 {
			f.t.Errorf("got %+v", both)
		}
	}
}

// latencyUnderLoad relies on the shaper's queue, in which each round waits behind the load.
func latencyUnderLoad(f *fabric) {
	report := f.pair(rail1 + "--test loaded-lat")
	f.wantText(report, "times the idle one")
	if latency := report.Links[0].Latency; len(latency) != 2 || latency[1].P50Us < 2*latency[0].P50Us {
		f.t.Errorf("got %+v", latency)
	}
}
