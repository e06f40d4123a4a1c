package gpurules

import (
	"fabricprobe/pcie"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/measure/gpuwork"
	"fabricprobe/probe/rules"
)

// RegistrationTest is the outcome of registering a GPU's memory with an RDMA device.
type RegistrationTest struct {
	GPU      pcie.Address
	Device   string
	Distance pcie.Distance
	// Route is the one that worked.
	Route   string
	Skipped string
	Err     error
}

// JudgeRegistrations adds the tests and their findings to a report.
func JudgeRegistrations(report *probe.Report, node *facts.Node, tests []RegistrationTest) {
	j := newJudge(report, node)
	var failures []DirectFailure
	for _, test := range tests {
		gpu := string(test.GPU)
		entry := probe.Registration{GPU: gpu, Device: test.Device, Route: test.Route}
		if test.Distance < pcie.Unplaced {
			entry.Class = test.Distance.String()
		}
		switch {
		case test.Skipped != "":
			j.skip(rules.GPUDirect, test.Skipped, gpu)
			continue
		case test.Err == nil:
		case facts.IsFault(test.Err, facts.FaultGPUDirect) && len(facts.AsFault(test.Err).Routes) > 0:
			failures = append(failures, DirectFailure{GPU: test.GPU, Device: test.Device, Fault: facts.AsFault(test.Err)})
		case gpuwork.Hung(test.Err):
			finding := rules.GPUDirect.Finding(probe.Fail, "Registering the memory of "+j.name(gpu)+" with "+test.Device+" hangs or crashes.", gpu, test.Device)
			finding.Evidence, finding.Fix = []string{test.Err.Error() + "."}, []string{"journalctl -k -n 50", "# Drain the node and reboot."}
			j.add(finding)
		default: // The attempt never came as far as GPU memory.
			j.skip(rules.GPUDirect, test.Device+": "+test.Err.Error(), gpu)
			continue
		}
		report.Registrations = append(report.Registrations, entry)
	}
	report.Findings = append(report.Findings, Direct(node, failures...)...)
}
