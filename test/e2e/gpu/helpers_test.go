// Package gpu_test runs the real binary on stand-in GPUs and, with the build tag gpu, on this machine's own.
package gpu_test

import (
	"os"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

// fabricprobe uses an empty site file, so that this machine's plays no part.
func fabricprobe(t *testing.T, env []string, args ...string) harness.Result {
	t.Helper()
	return harness.Command{Args: slices.Concat(args, []string{"--config", os.DevNull}), Env: env}.Run(t)
}

func report(t *testing.T, env []string, args ...string) *probe.Report {
	t.Helper()
	got := parse(t, fabricprobe(t, env, append(args, "--json")...))
	if slices.ContainsFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "FAKEGPU_") }) {
		return onStandIns(got)
	}
	return got
}

func parse(t *testing.T, result harness.Result) *probe.Report {
	t.Helper()
	report := result.Report(t)
	if failed := report.Verdict == probe.VerdictFail; failed != (result.Status == 1) {
		t.Errorf("the status does not match the verdict:\n%s", result)
	}
	return report
}

// onStandIns drops what a report says of the machine beneath, whose real GPUs the stand-in driver does not list.
func onStandIns(report *probe.Report) *probe.Report {
	isReal := func(subject string) bool {
		return !strings.HasPrefix(subject, "fffe:") && !strings.HasPrefix(subject, "mlx5_")
	}
	var kept []probe.Finding
	for _, f := range report.Findings {
		if f.Subjects = slices.DeleteFunc(f.Subjects, isReal); len(f.Subjects) > 0 || f.Rule == "gpu.driver" || f.Rule == "gpu.stuck" {
			kept = append(kept, f)
		}
	}
	report.Findings = kept
	return report
}

// expectFaults fails unless the warnings and failures are exactly these, each as "RULE SUBJECT,SUBJECT".
func expectFaults(t *testing.T, report *probe.Report, want ...string) {
	t.Helper()
	var got []string
	for _, f := range report.Findings {
		if f.Severity != probe.Info {
			got = append(got, strings.TrimSpace(f.Rule+" "+strings.Join(f.Subjects, ",")))
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q\n%s", got, want, words(report))
	}
}

// words returns all that a report says in sentences.
func words(report *probe.Report) string {
	lines := slices.Clone(report.Notes)
	for _, f := range report.Findings {
		lines = slices.Concat(lines, []string{f.Summary}, f.Evidence, f.Fix)
	}
	for _, u := range report.Unchecked {
		lines = append(lines, "unchecked "+u.Rule+": "+u.Reason)
	}
	return strings.Join(lines, "\n")
}

func mustContain(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

// simulatedNICs returns a node with two ports. They are slow, since the strict device moves every byte through CUDA.
func simulatedNICs(faults ...simdev.Fault) simdev.Config {
	node := simdev.Config{Node: "a", Mode: simdev.Strict, Faults: faults}
	for i, name := range []string{"mlx5_0", "mlx5_1"} {
		device := simdev.InfiniBandDevice(name, uint16(i+1))
		device.Ports[0].Gbps = 10
		node.Devices = append(node.Devices, device)
	}
	return node
}
