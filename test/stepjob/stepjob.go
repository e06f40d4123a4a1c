// Package stepjob gives tests a real MPI job that can be told to work, rest or hang. testdata/steps.c lists the orders.
package stepjob

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fabricprobe/test/harness"
)

// Job is the built program, and its file of orders.
type Job struct{ dir string }

// Build compiles the job into dir, for "openmpi" or "mpich".
func Build(tb testing.TB, dir, mpi string) Job {
	tb.Helper()
	source := filepath.Join(harness.Root(tb), "test/stepjob/testdata/steps.c")
	args := []string{"-O1", "-Wall", "-Wextra", "-Werror", source, "-o", filepath.Join(dir, "steps")}
	if result := (harness.Command{Path: "mpicc." + mpi, Args: args}).Run(tb); result.Status != 0 {
		tb.Fatal(result)
	}
	return Job{dir}
}

// Command returns the words that follow a launcher.
func (j Job) Command(victim int, file string) string {
	return fmt.Sprintf("%s/steps %[1]s/orders %d %s", j.dir, victim, file)
}

// Order tells the job what to do.
func (j Job) Order(tb testing.TB, order string) {
	tb.Helper()
	file, err := os.OpenFile(filepath.Join(j.dir, "orders"), os.O_WRONLY|os.O_CREATE, 0o644)
	if err == nil {
		_, err = file.WriteString(order)
	}
	if err := errors.Join(err, file.Close()); err != nil {
		tb.Fatal(err)
	}
}

// Last returns the order that the job's output shows it to be carrying out, and the victim's pid.
func Last(output string) (order string, pid int) {
	_, _ = fmt.Sscanf(output[max(strings.LastIndex(output, "now "), 0):], "now %s in pid %d\n", &order, &pid)
	return order, pid
}
