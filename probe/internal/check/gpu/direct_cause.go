package gpucheck

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/rdma"
)

// cause is a piece that GPUDirect lacks, as a sentence without its full stop.
type cause struct {
	// key names the piece, for merging.
	key, missing string
	fix          []string
}

func newCause(key, missing string, fix ...string) cause { return cause{key, missing, fix} }

func joinCauses(causes []cause) (joined cause) {
	for _, c := range causes {
		joined.fix = lists.AddNew(joined.fix, c.fix...)
	}
	joined.key = strings.Join(lists.Map(causes, func(c cause) string { return c.key }), " ")
	joined.missing = strings.Join(lists.Map(causes, func(c cause) string { return c.missing }), ". ")
	return joined
}

const (
	installOpenModule = "# For dma-buf, install NVIDIA's open kernel modules (the package nvidia-open), version 515 or later, and reboot."
	needsOFED         = "# If modprobe says \"Invalid argument\", install DOCA-OFED or MLNX_OFED, and then the NVIDIA driver again."
)

var (
	noGPUMemory = newCause("no-memory", "CUDA gave no GPU memory to try",
		"# This tests the GPU alone, and names what is wrong with it:", "fabricprobe gpu")
	noPeerModule = newCause("no-peermem", "The peer-memory module, nvidia_peermem, is not loaded",
		"# For peer memory, as root:", "modprobe nvidia-peermem",
		"echo nvidia-peermem > /etc/modules-load.d/nvidia-peermem.conf", needsOFED)
	geForce = newCause("geforce", "GeForce cards have no GPUDirect RDMA",
		"# Nothing can be set to change this. Jobs copy through host memory.")
	oldLibibverbs = newCause("old-libibverbs", "dma-buf needs rdma-core 34 or later, and this libibverbs is older",
		"# For dma-buf, upgrade rdma-core (libibverbs and its providers), inside the job's container too.")
)

// setting is what the facts say around one GPU and one RDMA device. Whatever they lack is empty.
type setting struct {
	host    facts.Host
	flavour facts.ModuleFlavour
	driver  string
	gpu     gpuinfo.GPU
	nic     rdma.Device
}

func (j *judge) setting(gpu pcie.Address, device string) setting {
	s := setting{host: j.Node.Host, flavour: j.Flavour, driver: cmp.Or(j.Driver.Version, j.Node.Host.Versions["nvidia"])}
	s.gpu = *cmp.Or(j.GPU(gpu), &gpuinfo.GPU{})
	s.nic, _ = lists.Find(j.Node.RDMA, func(d rdma.Device) bool { return d.Name == device })
	return s
}

func (s setting) isGeForce() bool { return strings.Contains(s.gpu.Model, "GeForce") }

// software lists the versions that bear on GPUDirect.
func (s setting) software() []string {
	var parts []string
	if s.driver != "" {
		parts = append(parts, strings.TrimSpace(fmt.Sprint(s.flavour, " NVIDIA driver ", s.driver)))
	}
	for _, name := range []string{facts.VersionKernel, facts.VersionLibibverbs} {
		if version := s.host.Versions[name]; version != "" {
			parts = append(parts, name+" "+version)
		}
	}
	parts = append(parts, s.host.PeerMemory.List...)
	if len(parts) == 0 {
		return nil
	}
	return []string{"The node has " + prose.List(parts) + "."}
}

func describeFailure(route facts.RouteFailure) string {
	switch errno := syscall.Errno(route.Errno); {
	case errno == syscall.ENOSYS:
		return "libibverbs has no " + route.Call
	case errno != 0:
		return fmt.Sprintf("%s failed with %s (%v)", route.Call, cmp.Or(unix.ErrnoName(errno), "an error"), errno)
	}
	return route.Message
}

// olderThan reports whether a dotted version is known to come before the given numbers.
func olderThan(version string, least ...int) bool {
	numbers := strings.FieldsFunc(version, func(r rune) bool { return r < '0' || r > '9' })
	for i, want := range least[:min(len(least), len(numbers))] {
		if have, err := strconv.Atoi(numbers[i]); err == nil && have != want {
			return have < want
		}
	}
	return false
}

// exportObstacles lists what is known to keep the GPU's driver from exporting a dma-buf.
func (s setting) exportObstacles() []cause {
	const turing = 75
	switch {
	case s.gpu.Capability != 0 && s.gpu.Capability < turing:
		return []cause{newCause("old-gpu", "dma-buf needs a Turing or newer GPU, so this one can use only peer memory")}
	case olderThan(s.driver, 515):
		return []cause{newCause("old-driver", "dma-buf needs NVIDIA driver 515 or later, and this is "+s.driver, installOpenModule)}
	case s.flavour == facts.ProprietaryModule:
		const missing = "dma-buf needs NVIDIA's open kernel module, and the proprietary one is loaded"
		return []cause{newCause("proprietary", missing, installOpenModule)}
	}
	return nil
}

// importObstacles lists what is known to keep the RDMA stack from taking a dma-buf.
func (s setting) importObstacles() (causes []cause) {
	// Red Hat's kernels carry the RDMA stack of far newer ones.
	if kernel := s.host.Versions[facts.VersionKernel]; olderThan(kernel, 5, 12) && !strings.Contains(kernel, ".el8") {
		causes = append(causes, newCause("old-kernel", "dma-buf needs Linux 5.12 or later, and this is "+kernel,
			"# For dma-buf, boot a kernel of version 5.12 or later."))
	}
	// The library's file is named 1.ABI.RELEASE, and ABI 12 came with release 34.
	if olderThan(s.host.Versions[facts.VersionLibibverbs], 1, 12) {
		causes = append(causes, oldLibibverbs)
	}
	return causes
}

func (s setting) whyNoDMABuf(route facts.RouteFailure) cause {
	errno := syscall.Errno(route.Errno)
	known := s.importObstacles()
	switch unsupported := errno == syscall.EOPNOTSUPP || errno == syscall.EPROTONOSUPPORT; {
	case errno == 0 && len(s.exportObstacles()) > 0:
		return joinCauses(slices.Concat(s.exportObstacles(), known))
	case errno == 0 && s.flavour == "":
		return newCause("no-export", "The NVIDIA driver exports no dma-buf, which only its open kernel module does", installOpenModule)
	case errno == 0:
		return newCause("export-refused", "The NVIDIA driver would not export this GPU's memory as a dma-buf", kernelLog)
	case errno == syscall.ENOSYS && !slices.ContainsFunc(known, func(c cause) bool { return c.key == oldLibibverbs.key }):
		return joinCauses(append(known, oldLibibverbs))
	case (unsupported || errno == syscall.ENOSYS) && len(known) > 0:
		return joinCauses(known)
	case unsupported:
		return newCause("no-import", "The NIC's driver takes no dma-buf",
			"# For dma-buf, upgrade the kernel (5.12 at least) or the NIC's driver, and its provider in rdma-core.")
	case s.host.IOMMU == facts.IOMMUTranslating:
		return newCause("iommu", "The kernel refused the dma-buf, as it may when the IOMMU translates between the two devices",
			"# On bare metal, boot with iommu=pt.", kernelLog)
	}
	return newCause("dma-buf-refused", "The kernel refused the dma-buf", kernelLog)
}

func (s setting) whyNoPeerMemory(route facts.RouteFailure) cause {
	loaded := len(s.host.PeerMemory.List) > 0
	switch errno := syscall.Errno(route.Errno); {
	case errno == syscall.ENOMEM || errno == syscall.EPERM:
		return newCause("memlock", "Peer memory counts as locked memory, and could not be pinned",
			"# For peer memory, lift the limit:", "ulimit -l unlimited")
	case loaded && errno == syscall.EFAULT:
		return newCause("peermem-unused", "A peer-memory module is loaded, but the RDMA stack does not use it",
			"# For peer memory, load it again after the NIC's driver, as root:",
			"modprobe -r nvidia-peermem && modprobe nvidia-peermem", needsOFED)
	case loaded || errno != syscall.EFAULT && !s.host.PeerMemory.Known:
		return newCause("peermem-refused", "The kernel refused the peer memory", kernelLog)
	}
	return noPeerModule
}

// stopsBoth finds a cause that no change of route would get round.
func (s setting) stopsBoth(routes []facts.RouteFailure) (cause, bool) {
	outOfRoom := slices.ContainsFunc(routes, func(route facts.RouteFailure) bool { return syscall.Errno(route.Errno) == syscall.ENOMEM })
	switch bar := s.gpu.BAR1; {
	case s.nic.Parent != "":
		return newCause("software", "A software RDMA device copies with the CPU, which cannot reach GPU memory",
			"# Test host memory, or use a hardware NIC."), true
	case s.isGeForce():
		return geForce, true
	case outOfRoom && bar != nil && (bar.Total <= smallBAR1 || free(bar) < smallBAR1):
		return newCause(fmt.Sprint("bar1 ", bar.Total>>20, free(bar)>>20),
			"BAR1, the window through which a NIC reaches it, has too little room: "+describeBAR1(bar), bar1Fix(&s.gpu)...), true
	}
	return cause{}, false
}
