//go:build soak

package bind_test

import (
	"slices"
	"testing"

	"fabricprobe/test/bindjob"
	"fabricprobe/test/lab"
)

// The guests' kernels allow fentry, so that is what TestTwoSockets tries. This runs its cases on tracepoints.
func TestWithoutFtrace(t *testing.T) {
	for kernel, once := range map[string][]bindjob.Case{"6.1": launcherCases(), "6.12": sudoCases()} {
		t.Run(kernel, func(t *testing.T) {
			t.Parallel()
			l, site := boot(t, lab.Options{Nodes: 1, Rails: 1, Kernel: kernel, Sockets: 2, Cores: 2, Threads: 2, MemoryMiB: 1024})
			l.RunAll(t, withoutFtrace)
			for _, c := range slices.Concat(placementCases(), cpusetCases(kernel), once) {
				t.Run(c.Name, func(t *testing.T) { c.Check(t, site, l.Node(1).Run(t, site.Script(cpusets+c.Script))) })
			}
		})
	}
}
