//go:build lab

// Package slurm_test holds the tests that need a Slurm cluster, so that it starts once.
package slurm_test

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/safetext"
	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

func TestFourGuests(t *testing.T) {
	l := lab.Boot(t, lab.Options{Nodes: 4, MemoryMiB: 768})
	l.ShortenGIDTables(t)
	// A site's own settings may end the step when one task fails.
	l.StartSlurm(t, "KillOnBadExit=1", "WaitTime=1")
	t.Run("the lab's Slurm binds tasks", func(t *testing.T) { testBinding(t, l) })
	t.Run("env reads srun lines as Slurm does", func(t *testing.T) { testExport(t, l) })
	t.Run("why", func(t *testing.T) { testWhy(t, l) })
	t.Run("fleet", func(t *testing.T) { testFleet(t, l) })
}

func testBinding(t *testing.T, l *lab.Lab) {
	const job = `srun --wait=0 -w n1,n2 -N 2 -n 4 sh -c 'echo $SLURM_PROCID $(uname -n) $(taskset -p $$ | cut -d: -f2)' | sort`
	if got := l.Node(2).MustRun(t, job); got != "0 n1 1\n1 n1 2\n2 n2 1\n3 n2 2\n" {
		t.Errorf("got ranks, nodes and CPU masks:\n%s", got)
	}
}

func testExport(t *testing.T, l *lab.Lab) {
	lines := []string{
		"NCCL_IB_SL=1 srun --export=ALL,NCCL_IB_TC=106",
		"NCCL_IB_SL=1 srun --export=ALL,NCCL_IB_SL=2",
		"NCCL_IB_SL=1 NCCL_IB_TC=2 srun --export=NCCL_IB_TC,NCCL_DEBUG=INFO",
		"NCCL_IB_SL=1 srun --export=NONE",
		"srun --export=ALL,NCCL_IB_HCA=rxe0,rxe1",
		`srun --export="ALL,NCCL_IB_HCA='rxe0,rxe1',NCCL_IB_SL=1"`,
		`srun --export="ALL,'NCCL_IB_HCA=rxe0,rxe1',NCCL_IB_SL=1"`,
	}
	steps := ""
	for i, line := range lines {
		steps += fmt.Sprintf("%s --overlap /usr/bin/env >%s/got%d & ", line, l.Dir, i)
	}
	l.Node(1).MustRun(t, "salloc -N1 bash -c "+safetext.Shell(steps+"wait"))
	for i, line := range lines {
		given, err := os.ReadFile(fmt.Sprintf("%s/got%d", l.Dir, i))
		if err != nil || !bytes.Contains(given, []byte("SLURM_PROCID")) {
			t.Fatalf("%s did not run: %v", line, err)
		}
		want := slices.DeleteFunc(slices.Sorted(strings.FieldsSeq(string(given))),
			func(v string) bool { return !strings.HasPrefix(v, "NCCL_") })
		args := []string{"-i", harness.Binary(t), "env", "--json", "--launch", line + " ./app"}
		report, err := probe.ReadReport(strings.NewReader(harness.Command{Path: "env", Args: args}.Run(t).Stdout))
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, setting := range report.Env[0].Settings {
			if setting.Origin == "launch line" {
				got = append(got, setting.Name+"="+setting.Value)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, and Slurm gives %q", line, got, want)
		}
	}
}
