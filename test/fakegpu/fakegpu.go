// Package fakegpu gives tests stand-ins for libcuda and libnvidia-ml, with GPUs that they describe and faults that
// they plant. Its memory is host memory behind pointers that the CPU cannot follow, and its rates are simulated.
//
//	driver := fakegpu.Install(t, fakegpu.Config{GPUs: []fakegpu.GPU{fakegpu.H100("0000:19:00.0")}})
//	result := harness.Command{Args: []string{"gpu"}, Env: driver.Env()}.Run(t)
//
// It is found through LD_LIBRARY_PATH, so it goes together with the simulated RDMA device.
package fakegpu

import (
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"fabricprobe/test/simdev"
)

//go:embed c
var sources embed.FS

// Config describes a machine's driver.
type Config struct {
	GPUs   []GPU
	Faults []Fault
	// Old leaves out dma-buf, NVLink, MIG, the fabric state, health, kernels and the newer forms of other calls.
	Old bool
	// NoCUDA leaves only NVML, as in a container with the utility capability alone.
	NoCUDA bool
}

// Driver is the stand-in libraries of one test.
type Driver struct {
	tb       testing.TB
	dir      string
	settings string
}

// Install builds the libraries if they are not cached, and puts them in a folder that lasts until the test ends.
func Install(tb testing.TB, config Config) *Driver {
	tb.Helper()
	d := &Driver{tb: tb, dir: tb.TempDir(), settings: config.encode(tb)}
	flags := []string{"-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,defs", "-Wl,-Bsymbolic"}
	if config.Old {
		flags = append(flags, "-DOLD_DRIVER")
	}
	if config.NoCUDA {
		flags = append(flags, "-DNO_CUDA")
	}
	library, err := simdev.Compile(sources, "c", flags...)
	d.must(err)
	d.must(os.Symlink(library, filepath.Join(d.dir, "libnvidia-ml.so.1")))
	d.must(os.Symlink(library, filepath.Join(d.dir, "libcuda.so.1")))
	d.must(os.WriteFile(d.log(), nil, 0o600))
	return d
}

// Env returns the variables, as NAME=value, that give a process and its children this driver.
func (d *Driver) Env() []string {
	path := strings.TrimSuffix(d.dir+":"+os.Getenv("LD_LIBRARY_PATH"), ":")
	return []string{"LD_LIBRARY_PATH=" + path, "FAKEGPU_CONFIG=" + d.settings, "FAKEGPU_LOG=" + d.log()}
}

// Setenv gives this driver to the processes that the test starts from now on, such as workers.
func (d *Driver) Setenv() {
	for _, entry := range d.Env() {
		name, value, _ := strings.Cut(entry, "=")
		d.tb.Setenv(name, value)
	}
}

// Opened returns the PCI addresses of the GPUs on which any process has made a CUDA context, in order.
func (d *Driver) Opened() []string { return d.logged("open") }

// StartedNVML reports whether any process has.
func (d *Driver) StartedNVML() bool { return len(d.logged("nvml")) > 0 }

func (d *Driver) logged(event string) []string {
	d.tb.Helper()
	log, err := os.ReadFile(d.log())
	d.must(err)
	var addresses []string
	for line := range strings.Lines(string(log)) {
		if address, ok := strings.CutPrefix(strings.TrimSpace(line), event+" "); ok {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

func (d *Driver) log() string { return filepath.Join(d.dir, "log") }

func (d *Driver) must(err error) {
	d.tb.Helper()
	if err != nil {
		d.tb.Fatalf("stand-in GPU driver: %v", err)
	}
}

func (c Config) encode(tb testing.TB) string {
	tb.Helper()
	index := func(address string) int {
		i := slices.IndexFunc(c.GPUs, func(gpu GPU) bool { return gpu.Address == address })
		if i < 0 && address != "" {
			tb.Fatalf("stand-in GPU driver: there is no GPU at %s", address)
		}
		return i
	}
	var lines []string
	for _, gpu := range c.GPUs {
		lines = append(lines, gpu.encode())
		for _, end := range gpu.NVLinks {
			const linkSwitch = -2
			if end == Switch {
				lines = append(lines, fmt.Sprint("nvlink ", linkSwitch))
			} else {
				lines = append(lines, fmt.Sprint("nvlink ", index(end)))
			}
		}
	}
	for _, f := range c.Faults {
		lines = append(lines, fmt.Sprintf("fault %s %s %d %d %d", f.kind, f.call, index(f.gpu), index(f.peer), f.value))
	}
	return strings.Join(lines, ";")
}
