//go:build lab

package bind_test

import (
	"testing"

	"fabricprobe/test/bindjob"
	"fabricprobe/test/lab"
)

func TestSlurm(t *testing.T) {
	l, site := boot(t, lab.Options{Nodes: 2, Rails: lab.NoRails, MemoryMiB: 1024})
	l.StartSlurm(t)
	l.RunAll(t, site.Script(allowTracer+"mkdir -m 777 /tmp/reports"))
	const srun = "cd /tmp/reports; " + asTester + "srun "

	t.Run("one report for each node", func(t *testing.T) {
		job := l.Node(1).Run(t, site.Script(srun+`-N2 -n4 --cpu-bind=map_cpu:0,1 fabricprobe bind --sudo --json -o %h.json -- \
			sh -c 'exec work eager=$([ $SLURM_PROCID = 3 ] && echo ends || echo stays)'`))
		if job.Status != 1 {
			t.Errorf("srun did not pass on the failure: %v", job)
		}
		bindjob.Case{Findings: []string{"info overridden rank 0, rank 1"}, Ranks: []string{"0 0 0", "1 1 1"}}.
			Check(t, site, l.Node(1).Run(t, "cat /tmp/reports/n1.json"))
		bindjob.Case{Findings: []string{"fail overridden rank 3", "info overridden rank 2"},
			Ranks: []string{"2 0 0", "3 1 0-1"}, Says: []string{"libeager.so"}}.
			Check(t, site, l.Node(2).Run(t, "cat /tmp/reports/n2.json; exit 1"))
	})
	for _, c := range []bindjob.Case{
		{
			Name: "unbound step", Script: srun + "-N1 -n2 --cpu-bind=none fabricprobe bind --sudo --json -o - -- true",
			Findings: []string{"info unbound rank 0, rank 1"},
		},
		{Name: "srun wrapped", Script: "audit -- srun -N2 true", Incomplete: true, Says: []string{"srun fabricprobe bind --sudo"}},
		{
			Name: "--watch",
			Script: `cd $(mktemp -d); fabricprobe bind --watch --json 2>err & await err watching
				srun -w n1 -n2 --cpu-bind=map_cpu:1,1 true; await err bind.overlap; kill $!; wait $!`,
			Findings: []string{"warn overlap rank 0, rank 1"}, Ranks: []string{"0 1 1", "1 1 1"}, Says: []string{"srun --cpu-bind"},
		},
	} {
		t.Run(c.Name, func(t *testing.T) { c.Check(t, site, l.Node(1).Run(t, site.Script(c.Script))) })
	}
}
