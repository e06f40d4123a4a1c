package machine

import "fmt"

// The layouts here hold PCI functions only.

// ACSReport returns the machine of NVIDIA/nccl issue 19's follow-up: four P100s,
// two under each of two PLX switches whose ports all redirect. The GPUs are at
// 0000:8a, 8b, 8e and 8f:00.0, behind 0000:89:08.0, 89:10.0, 8d:08.0 and 8d:10.0.
func ACSReport() *Machine {
	m := New("p100")
	for i, bus := range []int{0x88, 0x8c} {
		up := m.Root(address(0, 0x80, 2+i, 0), 1, RootGen3).Add(address(0, bus, 0, 0), PLXUp)
		for j, slot := range []int{0x08, 0x10} {
			down := up.Add(address(0, bus+1, slot, 0), PLXDown)
			down.ACSControl = ACSIsolating
			down.Add(address(0, bus+2+j, 0, 0), P100)
		}
	}
	return m
}

// TwoPortsReport returns the machine of NVIDIA/nccl issue 1010: a two-port
// ConnectX-6 (0000:41:00.0 and .1) in a Gen4 x16 slot, with one GPU on its NUMA
// node (0000:01:00.0) and one on the other (0000:81:00.0).
func TwoPortsReport() *Machine {
	m := New("twoports")
	m.Root("0000:00:01.1", 0, RootGen4).Add("0000:01:00.0", A100)
	slot := m.Root("0000:40:01.1", 0, RootGen4)
	slot.Add("0000:41:00.0", ConnectX6)
	slot.Add("0000:41:00.1", ConnectX6)
	m.Root("0000:80:01.1", 1, RootGen4).Add("0000:81:00.0", A100)
	return m
}

// hgxBuses holds the root bus of each GPU's switch.
var hgxBuses = [8]int{0x15, 0x37, 0x48, 0x59, 0x97, 0xb7, 0xc7, 0xd7}

// HGXGPU returns the address of GPU i (0 to 7) of HGX.
func HGXGPU(i int) string { return address(0, hgxBuses[i]+4, 0, 0) }

// HGXNIC returns the address of the ConnectX-7 beside GPU i.
func HGXNIC(i int) string { return address(0, hgxBuses[i]+5, 0, 0) }

// HGX returns a healthy eight-GPU server. Each Gen5 switch holds a drive, an
// H100 and a ConnectX-7; those of GPUs 0 and 4 also hold a two-port ConnectX-6
// Dx (0000:1b:00.x, 0000:9d:00.x). As on real ones, ACS is on above the NVSwitches.
func HGX(name string) *Machine {
	m := New(name)
	m.AddHGX(0)
	return m
}

// AddHGX adds HGX's functions in a PCI domain.
func (m *Machine) AddHGX(domain int) {
	m.Root(address(domain, 0, 0x0c, 0), 0, RootGen3).Add(address(domain, 1, 0, 0), Gigabit)
	for i, bus := range hgxBuses {
		up := m.Root(address(domain, bus, 1, 0), i/4, RootGen5).Add(address(domain, bus+1, 0, 0), PEX89Up)
		for slot, part := range []Part{NVMe, H100, ConnectX7} {
			up.Add(address(domain, bus+2, slot, 0), PEX89Down).Add(address(domain, bus+3+slot, 0, 0), part)
		}
		if i%4 == 0 {
			down := up.Add(address(domain, bus+2, 3, 0), PEX89Down)
			down.Add(address(domain, bus+6, 0, 0), ConnectX6Dx)
			down.Add(address(domain, bus+6, 0, 1), ConnectX6Dx)
		}
	}
	up := m.Root(address(domain, 0x80, 1, 0), 1, RootGen5).Add(address(domain, 0x81, 0, 0), PLXUp)
	for slot := range 4 {
		down := up.Add(address(domain, 0x82, slot, 0), PLXDown)
		down.ACSControl = ACSIsolating
		down.Add(address(domain, 0x83+slot, 0, 0), NVSwitch)
	}
}

// Grace returns a GB200 tray: on each of two sockets, two GPUs (0008 and 0009, 0018 and 0019:01:00.0)
// and two ConnectX-7s (0000 and 0002, 0010 and 0012:03:00.0), each of those below a switch of its own.
// The SMMU translates, so every port redirects. The GPUs' links have one lane.
func Grace() *Machine {
	m := New("gb200")
	m.IOMMU = "DMA-FQ"
	for socket := range 2 {
		for i := range 2 {
			gpu, nic := 0x10*socket+8+i, 0x10*socket+2*i
			m.Root(address(gpu, 0, 0, 0), socket, RootC2C).Add(address(gpu, 1, 0, 0), GB200).Width = 1
			m.Root(address(nic, 0, 0, 0), socket, RootGrace).Add(address(nic, 1, 0, 0), PEX89Up).
				Add(address(nic, 2, 0, 0), PEX89Down).Add(address(nic, 3, 0, 0), ConnectX7)
		}
	}
	for _, f := range m.functions {
		f.ACSControl = ACSIsolating
	}
	return m
}

func address(domain, bus, device, function int) string {
	return fmt.Sprintf("%04x:%02x:%02x.%d", domain, bus, device, function)
}
