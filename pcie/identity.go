package pcie

import (
	"fmt"
	"slices"
	"strings"
)

const (
	vendorLSI       ID = 0x1000
	vendorATI       ID = 0x1002
	vendorAMD       ID = 0x1022
	vendorNVIDIA    ID = 0x10de
	vendorMicrosoft ID = 0x1414
	vendorBroadcom  ID = 0x14e4
	vendorVMware    ID = 0x15ad
	vendorMellanox  ID = 0x15b3
	vendorVirtio    ID = 0x1af4
	vendorQEMU      ID = 0x1b36
	vendorAmazon    ID = 0x1d0f
	vendorHabana    ID = 0x1da3
	vendorPensando  ID = 0x1dd8
	vendorXen       ID = 0x5853
	vendorIntel     ID = 0x8086
)

const (
	classEthernet    ID = 0x0200
	classInfiniBand  ID = 0x0207
	classFabric      ID = 0x0208
	classNetwork     ID = 0x0280
	classVGA         ID = 0x0300
	class3D          ID = 0x0302
	classDisplay     ID = 0x0380
	classHostBridge  ID = 0x0600
	classPCIBridge   ID = 0x0604
	classPeripheral  ID = 0x0880
	classCounters    ID = 0x1101
	classSerialIB    ID = 0x0c06
	classAccelerator ID = 0x1200
)

const (
	devicePEX880xx    ID = 0xc010
	devicePEX890xx    ID = 0xc030
	deviceDataDirect  ID = 0x2100
	deviceMI300Switch ID = 0x1500
	deviceES1000      ID = 0x515e
	device440FX       ID = 0x1237
	device440BX       ID = 0x7192
	deviceQ35         ID = 0x29c0
)

// IsGPU reports whether f is a GPU or a like accelerator. A BMC's display is not.
func (f *Function) IsGPU() bool {
	switch f.Class {
	case class3D:
		return true
	case classVGA:
		return f.Vendor == vendorNVIDIA || f.Vendor == vendorATI && f.Device != deviceES1000
	case classDisplay:
		return f.Vendor == vendorATI || f.Vendor == vendorIntel && f.Root != f.Address.bus()
	case classAccelerator:
		return f.Vendor == vendorATI || f.Vendor == vendorHabana
	}
	return false
}

// rdmaEthernet lists the RDMA-capable Ethernet devices of vendors who also make plain ones.
var rdmaEthernet = map[ID][]ID{
	vendorBroadcom: {
		0x1605, 0x1606, 0x1614, 0x16c1, 0x16d6, 0x16d7, 0x16d8, 0x16d9, 0x16e2, 0x16e3, 0x16eb, 0x16ed,
		0x16ef, 0x1750, 0x1751, 0x1752, 0x1760, 0x1803, 0x1804, 0x1805, 0x1807, 0x1809,
	},
	vendorIntel:    {0x1591, 0x1592, 0x1593, 0x1599, 0x159a, 0x159b},
	vendorAmazon:   {0xefa0, 0xefa1, 0xefa2, 0xefa3},
	vendorPensando: {0x1002, 0x1003},
}

// rdmaNames tells the same devices by name, for lspci output without numbers.
var rdmaNames = []string{
	"RDMA", "BCM57454", "BCM57502", "BCM57504", "BCM57508", "BCM57608", "E810-",
	"Elastic Fabric Adapter", "DSC Ethernet Controller",
}

// IsNIC reports whether f is an RDMA-capable NIC, going by its class and IDs.
func (f *Function) IsNIC() bool {
	switch f.Class {
	case classInfiniBand, classFabric, classSerialIB:
		return true
	case classEthernet, classNetwork:
		return f.Vendor == vendorMellanox || slices.Contains(rdmaEthernet[f.Vendor], f.Device) ||
			f.Device == 0 && slices.ContainsFunc(rdmaNames, func(s string) bool { return strings.Contains(f.Name, s) })
	}
	return false
}

// coherentGPUs are those that share a module with a Grace CPU: GH200, GB200, GB300 and GB10.
var coherentGPUs = []ID{0x2342, 0x2345, 0x2348, 0x2941, 0x31c2, 0x2e12}

func (f *Function) isDataDirect() bool {
	return f.Vendor == vendorMellanox && f.Device == deviceDataDirect
}

// Unidentified reports whether the source says too little of f to tell if it is a GPU or a NIC.
func (f *Function) Unidentified() bool {
	return f.Vendor == 0 && f.Name == "" && !f.IsGPU() && !f.IsNIC() &&
		(f.Class == 0 || f.Class == classEthernet || f.Class == classVGA || f.Class == classDisplay)
}

// PassedThrough reports whether f is set aside for a virtual machine.
func (f *Function) PassedThrough() bool {
	return strings.Contains(f.Driver, "vfio") || f.Driver == "pciback" || f.IOMMU == IOMMUUnmanaged
}

func (f *Function) isBridge() bool { return f.Class == classPCIBridge }

// idles reports whether f slows its link to save power. AMD's GPUs sit behind
// a switch of their own, whose uplink is the one that does.
func (f *Function) idles() bool { return f.IsGPU() || f.onAMDGPU() }

// onAMDGPU reports whether a switch port is part of an AMD GPU.
func (f *Function) onAMDGPU() bool {
	return f.Vendor == vendorATI || f.Vendor == vendorAMD && f.Device == deviceMI300Switch
}

// mayCarryJobData reports whether jobs may move data through f. Every network function
// does, since software RDMA runs on any of them.
func (f *Function) mayCarryJobData() bool {
	return f.Class>>8 == classEthernet>>8 || f.IsGPU() || f.IsNIC() || f.isDataDirect()
}

// emulated reports whether only a hypervisor would present f. Virtio network
// and storage functions do not count, since DPUs offer them to bare metal.
func (f *Function) emulated() bool {
	switch f.Vendor {
	case vendorQEMU, vendorVMware, vendorXen:
		return true
	case vendorMicrosoft:
		return f.Class == classVGA
	case vendorIntel:
		return f.Class == classHostBridge &&
			(f.Device == device440FX || f.Device == deviceQ35 || f.Device == device440BX || f.SubVendor == vendorVirtio)
	}
	return false
}

type model struct {
	vendor, device ID
	name           string
}

// models names common parts for sources that give only numbers, and numbers
// them for sources that give only names.
var models = []model{
	{vendorMellanox, 0x1003, "ConnectX-3"},
	{vendorMellanox, 0x1007, "ConnectX-3 Pro"},
	{vendorMellanox, 0x1013, "ConnectX-4"},
	{vendorMellanox, 0x1015, "ConnectX-4 Lx"},
	{vendorMellanox, 0x1017, "ConnectX-5"},
	{vendorMellanox, 0x1019, "ConnectX-5 Ex"},
	{vendorMellanox, 0x101b, "ConnectX-6"},
	{vendorMellanox, 0x101d, "ConnectX-6 Dx"},
	{vendorMellanox, 0x101e, "ConnectX VF"},
	{vendorMellanox, 0x101f, "ConnectX-6 Lx"},
	{vendorMellanox, 0x1021, "ConnectX-7"},
	{vendorMellanox, 0x1023, "ConnectX-8"},
	{vendorMellanox, 0xa2d6, "BlueField-2"},
	{vendorMellanox, 0xa2dc, "BlueField-3"},
	{vendorMellanox, deviceDataDirect, "Data Direct"},
	{vendorLSI, devicePEX880xx, "PEX880xx"},
	{vendorLSI, devicePEX890xx, "PEX890xx"},
	{vendorNVIDIA, 0x15f8, "Tesla P100 PCIe 16GB"},
	{vendorNVIDIA, 0x20b0, "A100 SXM4 40GB"},
	{vendorNVIDIA, 0x20b2, "A100 SXM4 80GB"},
	{vendorNVIDIA, 0x20b5, "A100 PCIe 80GB"},
	{vendorNVIDIA, 0x20f1, "A100 PCIe 40GB"},
	{vendorNVIDIA, 0x2330, "H100 SXM5 80GB"},
	{vendorNVIDIA, 0x2331, "H100 PCIe"},
	{vendorNVIDIA, 0x2335, "H200 SXM 141GB"},
	{vendorNVIDIA, 0x2342, "GH200"},
	{vendorNVIDIA, 0x26b1, "RTX 6000 Ada Generation"},
	{vendorNVIDIA, 0x26b9, "L40S"},
	{vendorNVIDIA, 0x2901, "B200"},
	{vendorNVIDIA, 0x2941, "GB200"},
	{vendorNVIDIA, 0x2e12, "GB10"},
	{vendorNVIDIA, 0x31c2, "GB300"},
}

// Model returns a short name for people: a known one, else lspci's, else the IDs.
func (f *Function) Model() string {
	for _, m := range models {
		if m.vendor == f.Vendor && m.device == f.Device {
			return m.name
		}
	}
	switch {
	case f.Name != "":
		return marketingName(f.Name)
	case f.Vendor != 0:
		return fmt.Sprintf("%s:%s", f.Vendor, f.Device)
	}
	return "unknown model"
}

// marketingName picks "ConnectX-7" out of "MT2910 Family [ConnectX-7]".
func marketingName(name string) string {
	if open := strings.LastIndexByte(name, '['); open >= 0 && strings.HasSuffix(name, "]") {
		return name[open+1 : len(name)-1]
	}
	return name
}
