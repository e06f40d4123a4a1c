// Package bindjob gives the binding audit's tests their jobs, and what the audit must say of each.
// The same cases run on this machine, in the lab and in the soak.
package bindjob

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"fabricprobe/affinity"
	"fabricprobe/bpf"
	"fabricprobe/test/harness"
)

// Install puts the test programs and a copy of fabricprobe into dir, where any user can run them.
// testdata/work.c says what the programs do.
func Install(tb testing.TB, dir string) {
	tb.Helper()
	source := filepath.Join(harness.Root(tb), "test", "bindjob", "testdata")
	// Reading the sources tells go test that its cached results depend on them.
	if err := os.CopyFS(dir, os.DirFS(source)); err != nil {
		tb.Fatal(err)
	}
	run := func(command ...string) error {
		cmd := exec.CommandContext(tb.Context(), command[0], command[1:]...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%q: %w\n%s", command, err, out)
		}
		return nil
	}
	const strict, work = " -O1 -Wall -Wextra -Werror ", "work.c -L. -leager -Wl,-rpath,$ORIGIN -o "
	if err := run(strings.Fields("gcc" + strict + "-shared -fPIC eager.c -o libeager.so")...); err != nil {
		tb.Fatal(err)
	}
	commands := [][]string{
		strings.Fields("gcc" + strict + work + "work"),
		strings.Fields("gcc -fopenmp" + strict + work + "work-omp"),
		strings.Fields("mpicc.mpich -DWITH_MPI" + strict + work + "work-mpich"),
		strings.Fields("mpicc.openmpi -DWITH_MPI" + strict + work + "work-openmpi"),
		{"cp", harness.Binary(tb), "fabricprobe"},
	}
	errs := make([]error, len(commands))
	var building sync.WaitGroup
	for i, command := range commands {
		building.Go(func() { errs[i] = run(command...) })
	}
	building.Wait()
	if err := errors.Join(errors.Join(errs...), run("chmod", "-R", "a+rX", ".")); err != nil {
		tb.Fatal(err)
	}
}

// Site is a place to run cases: a folder that Install has filled, and two of the machine's CPUs.
type Site struct {
	Dir string
	// A and B are on different cores, unless OneCore is set. Absent is no CPU of the machine.
	A, B, Absent int
	OneCore      bool
}

// Host prepares this machine, and skips the test if the audit cannot trace here.
func Host(tb testing.TB) Site {
	tb.Helper()
	tracer, err := bpf.Start(bpf.Options{})
	if errors.Is(err, os.ErrPermission) || errors.Is(err, errors.ErrUnsupported) {
		tb.Skip("BPF cannot load here: ", err)
	}
	if err != nil {
		tb.Fatal(err)
	}
	if err = tracer.Close(); err != nil {
		tb.Fatal(err)
	}
	return UntracedHost(tb)
}

// UntracedHost prepares this machine, whether or not the audit can trace here.
func UntracedHost(tb testing.TB) Site {
	tb.Helper()
	topology, topologyErr := affinity.ReadTopology(os.DirFS("/"))
	allowed, err := affinity.OfThread(0)
	if err = errors.Join(err, topologyErr); err != nil {
		tb.Fatal(err)
	}
	if allowed.Len() < 2 {
		tb.Skip("binding tests need two CPUs")
	}
	site := Site{Dir: tb.TempDir(), A: allowed.First(), Absent: topology.Online.Union(topology.Offline).Last() + 1}
	if site.B = allowed.Minus(topology.WholeCores(affinity.Of(site.A))).First(); site.B < 0 {
		site.B, site.OneCore = allowed.Last(), true
	}
	if err := os.Chmod(filepath.Dir(site.Dir), 0o755); err != nil {
		tb.Fatal(err)
	}
	Install(tb, site.Dir)
	return site
}

// Script returns a bash script with the site's programs on its PATH, and $A, $B and $ABSENT set.
// "audit" is fabricprobe bind, with its report as JSON on standard output.
func (s Site) Script(body string) string {
	return fmt.Sprintf(`export PATH=%q:$PATH A=%d B=%d ABSENT=%d OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export UCX_TLS=self,sm HYDRA_IFACE=lo OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
audit() { fabricprobe bind --json -o - "$@"; }
# await FILE TEXT waits until a program in the background has written that.
await() { for _ in {1..3000}; do grep -qs "$2" "$1" && return; sleep 0.02; done; echo "$1 never had $2" >&2; exit 99; }
%s`, s.Dir, s.A, s.B, s.Absent, body)
}

// Run runs a script on this machine, in an empty folder that any user can write.
func (s Site) Run(tb testing.TB, body string) harness.Result {
	tb.Helper()
	dir := tb.TempDir()
	if err := errors.Join(os.Chmod(filepath.Dir(dir), 0o755), os.Chmod(dir, 0o777)); err != nil {
		tb.Fatal(err)
	}
	// A test run that is itself under sudo or Slurm must not hand that on.
	script := s.Script("unset ${!SUDO_*} ${!SLURM_*} ${!OMP_*}\n" + body)
	return harness.Command{Path: "bash", Args: []string{"-c", script}, Dir: dir, Timeout: 5 * time.Minute}.Run(tb)
}

// Named returns the case with that name.
func Named(tb testing.TB, name string) Case {
	tb.Helper()
	i := slices.IndexFunc(Cases(), func(c Case) bool { return c.Name == name })
	if i < 0 {
		tb.Fatalf("there is no case %q", name)
	}
	return Cases()[i]
}
