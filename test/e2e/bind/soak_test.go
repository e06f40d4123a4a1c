//go:build soak

package bind_test

import (
	"strconv"
	"testing"

	"fabricprobe/test/bindjob"
)

func TestSoak(t *testing.T) {
	const runs = 50
	site := bindjob.Host(t)
	for _, name := range []string{
		"lost binding", "healthy MPICH", "healthy Open MPI", "OpenMP places in a rank", "OpenMP places in a process", "unbound job",
	} {
		c, right := bindjob.Named(t, name), 0
		for run := range runs {
			if t.Run(name+"/"+strconv.Itoa(run), func(t *testing.T) { c.Check(t, site, site.Run(t, c.Script)) }) {
				right++
			}
		}
		t.Logf("%s: judged rightly %d times of %d", name, right, runs)
	}
}
