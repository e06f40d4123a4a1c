package machine

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"testing"
	"testing/fstest"
)

// Node is a machine with an operating system: RDMA devices, interfaces, processes and libraries.
// Change any field to plant a fault, then call FS, Write or Tar.
type Node struct {
	*Machine
	NICs []*NIC

	VM              bool
	Kernel, Cmdline string
	BootID          string
	// Modules holds each loaded module's version.
	Modules map[string]string
	// Libraries holds the file names in /usr/lib64.
	Libraries []string
	// SlurmdMemlock is slurmd's limit in bytes, or "unlimited". Empty means no slurmd.
	SlurmdMemlock string
}

// Boot gives a machine a healthy operating system, with no RDMA device yet.
func Boot(m *Machine) *Node {
	return &Node{
		Machine: m, Kernel: "6.8.0-45-generic", Cmdline: "ro quiet", BootID: "boot-1",
		Modules:       map[string]string{"nvidia": "550.90.07", "nvidia_peermem": "550.90.07", "mlx5_core": "24.04-0.6.6"},
		Libraries:     []string{"libc.so.6", "libibverbs.so.1", "libibverbs.so.1.14.50.0", "libnccl.so.2", "libnccl.so.2.21.5"},
		SlurmdMemlock: "unlimited",
	}
}

// FS returns the node's files as they stand, rooted above sys/.
func (n *Node) FS() fstest.MapFS { return n.rendered().FS() }

// Write puts the node's files in a temporary folder, and returns it.
func (n *Node) Write(tb testing.TB) string {
	tb.Helper()
	return n.rendered().Write(tb)
}

// Tar returns the node's files as an archive, which is far quicker to read than FS or Write.
func (n *Node) Tar(tb testing.TB) []byte {
	tb.Helper()
	return Tar(tb, n.FS(), "")
}

// Tar packs files, with top before each name.
func Tar(tb testing.TB, files fstest.MapFS, top string) []byte {
	tb.Helper()
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file, header := files[name], &tar.Header{Name: top + name, Mode: 0o644}
		var contents []byte
		switch {
		case file.Mode.IsDir():
			header.Typeflag = tar.TypeDir
		case file.Mode&fs.ModeSymlink != 0:
			header.Typeflag, header.Linkname = tar.TypeSymlink, string(file.Data)
		default:
			contents, header.Size = file.Data, int64(len(file.Data))
		}
		if err := archive.WriteHeader(header); err != nil {
			tb.Fatal(err)
		}
		if _, err := archive.Write(contents); err != nil {
			tb.Fatal(err)
		}
	}
	if err := archive.Close(); err != nil {
		tb.Fatal(err)
	}
	return packed.Bytes()
}

// rendered returns a copy of the machine with the node's files, under those set by File and Symlink.
func (n *Node) rendered() *Machine {
	m := *n.Machine
	m.files = fstest.MapFS{"sys/class/infiniband": {Mode: fs.ModeDir | 0o755}}
	n.renderHost(&m)
	routes := bytes.NewBufferString("Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n")
	for i, nic := range n.NICs {
		nic.render(&m, i)
		routes.WriteString(nic.routes())
	}
	m.File("proc/net/route", routes.String())
	maps.Copy(m.files, n.files)
	return &m
}

func (n *Node) renderHost(m *Machine) {
	flags := "fpu vme sse2"
	if n.VM {
		flags += " hypervisor"
	}
	m.File("proc/cpuinfo", "processor\t: 0\nflags\t\t: "+flags+"\n")
	m.File("proc/cmdline", n.Cmdline+"\n")
	m.File("proc/sys/kernel/osrelease", n.Kernel+"\n")
	m.File("proc/sys/kernel/random/boot_id", n.BootID+"\n")
	m.files["sys/kernel/iommu_groups"] = &fstest.MapFile{Mode: fs.ModeDir | 0o755}
	m.File("sys/module/ib_core/refcnt", "1\n")
	for module, version := range n.Modules {
		m.File("sys/module/"+module+"/version", version+"\n")
	}
	for _, library := range n.Libraries {
		m.File("usr/lib64/"+library, "")
	}
	nodes := 1
	for _, f := range m.functions {
		nodes = max(nodes, f.NUMA+1)
	}
	m.File("sys/devices/system/cpu/online", fmt.Sprintf("0-%d\n", nodes*m.CPUsPerNode-1))
	for node := range nodes {
		cpus := fmt.Sprintf("%d-%d\n", node*m.CPUsPerNode, (node+1)*m.CPUsPerNode-1)
		m.File("sys/devices/system/node/node"+strconv.Itoa(node)+"/cpulist", cpus)
	}
	if n.SlurmdMemlock != "" {
		m.File("proc/900/comm", "slurmd\n")
		m.File("proc/900/status", "Name:\tslurmd\nPPid:\t1\nUid:\t0\t0\t0\t0\nGid:\t0\t0\t0\t0\nCapEff:\t000001ffffffffff\n")
		m.File("proc/900/limits", fmt.Sprintf("Max open files            1024                 4096                 files\n"+
			"Max locked memory         %-20s %-20[1]s bytes\n", n.SlurmdMemlock))
	}
}
