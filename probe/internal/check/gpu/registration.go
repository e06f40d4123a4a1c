package gpucheck

import (
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts"
)

var _ = Tests.Add(gpuCheck{Order: 30, Rules: check.Rules{Direct}, Run: (*judge).registrations})

func (j *judge) registrations() {
	for _, test := range j.GPURun.Registrations {
		gpu := string(test.GPU)
		entry := probe.Registration{GPU: gpu, Device: test.Device, Route: test.Route}
		if test.Distance < pcie.Unplaced {
			entry.Class = test.Distance.String()
		}
		switch _, refused := test.Refusal(); {
		case test.Skipped != "":
			j.Skip(Direct, test.Skipped, gpu)
			continue
		case test.Err == nil || refused: // Refusals has that
		case facts.Hung(test.Err):
			finding := Direct.Finding(probe.Fail,
				"Registering the memory of "+j.name(gpu)+" with "+test.Device+" hangs or crashes.", gpu, test.Device)
			finding.Evidence, finding.Fix = []string{test.Err.Error() + "."},
				[]string{"journalctl -k -n 50", "# Drain the node and reboot."}
			j.add(finding)
		default: // The attempt never came as far as GPU memory.
			j.Skip(Direct, test.Device+": "+test.Err.Error(), gpu)
			continue
		}
		j.Graded.Registrations = append(j.Graded.Registrations, entry)
	}
}
