package lab

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
)

// Options describes a lab. The zero value is two nodes of two CPUs, on two rails.
type Options struct {
	Nodes     int
	Rails     int    // NoRails for guests without RDMA
	JoinRails bool   // put all rails on one Ethernet segment; each keeps its own subnet
	Kernel    string // a series, such as "6.1" or "6.12"

	// Each socket is a NUMA node. CPUs are numbered socket by socket, with a core's threads side by side.
	Sockets, Cores, Threads int
	MemoryMiB               int

	// OneThread emulates all of a guest's CPUs on one thread. A test that has the kernel patch its own
	// code, as attaching a BPF hook does, needs it: with a thread for each CPU, QEMU can get that wrong.
	OneThread bool

	IOMMU      bool // a translating IOMMU, which makes the kernel turn ACS redirection on
	QEMUArgs   []string
	KernelArgs []string
}

// NoRails as Options.Rails leaves only the management network.
const NoRails = -1

func (o Options) withDefaults() Options {
	o.Nodes, o.Rails = cmp.Or(o.Nodes, 2), max(cmp.Or(o.Rails, 2), 0)
	o.Sockets, o.Cores, o.Threads = cmp.Or(o.Sockets, 1), cmp.Or(o.Cores, 2), cmp.Or(o.Threads, 1)
	o.MemoryMiB = cmp.Or(o.MemoryMiB, 1024)
	o.Kernel = cmp.Or(o.Kernel, os.Getenv("FABRICPROBE_LAB_KERNEL"))
	return o
}

// machineArgs describes the guest's board, CPUs and memory to QEMU.
func (o Options) machineArgs() []string {
	// QEMU describes SMT only on a CPU that says it is Intel's, or that has AMD's topology extension.
	// An old model is the fastest: on a new one, memcpy uses instructions that are emulated a byte at a time.
	accelerator, cpu := "tcg", "Nehalem,rdrand=on"
	// With an IOMMU and a thread for each CPU, QEMU 10 crashes or hangs in about one boot in ten.
	if o.OneThread || o.IOMMU {
		accelerator = "tcg,thread=single"
	}
	if os.Getenv("FABRICPROBE_LAB_KVM") == "1" {
		accelerator, cpu = "kvm", "max,topoext=on"
	}
	perSocket := o.Cores * o.Threads
	args := []string{
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot",
		"-machine", "q35,sata=off,smbus=off", "-accel", accelerator, "-cpu", cpu,
		"-m", strconv.Itoa(o.MemoryMiB / o.Sockets * o.Sockets),
		"-smp", fmt.Sprintf("%d,sockets=%d,cores=%d,threads=%d", o.Sockets*perSocket, o.Sockets, o.Cores, o.Threads),
	}
	for socket := range o.Sockets {
		args = append(args,
			"-object", fmt.Sprintf("memory-backend-ram,id=ram%d,size=%dM", socket, o.MemoryMiB/o.Sockets),
			"-numa", fmt.Sprintf("node,nodeid=%d,memdev=ram%[1]d,cpus=%d-%d", socket, socket*perSocket, (socket+1)*perSocket-1))
	}
	if o.IOMMU {
		args = append(args, "-device", "intel-iommu,intremap=off")
	}
	return append(args, o.QEMUArgs...)
}

func (o Options) kernelArgs() []string {
	// no_timer_check: on a busy machine the kernel's test of its timer misses ticks, and panics.
	args := []string{"console=ttyS0", "quiet", "panic=-1", "mitigations=off", "tsc=reliable", "no_timer_check", "cryptomgr.notests"}
	args = append(args, "tsc_early_khz="+strconv.Itoa(tscKHz()))
	// Hardening and accounting that no test looks at, and that are slow to emulate.
	args = append(args, "init_on_alloc=0", "hardened_usercopy=off", "randomize_kstack_offset=off", "rodata=off", "nokaslr", "norandmaps",
		"lsm=yama", "audit=0", "psi=0", "noautogroup", "nowatchdog", "numa_balancing=disable")
	if o.IOMMU {
		args = append(args, "intel_iommu=on")
	}
	return append(args, o.KernelArgs...)
}
