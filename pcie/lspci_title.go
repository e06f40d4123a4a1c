package pcie

import (
	"strings"
)

// classNames holds lspci's names for the classes that are told apart here.
var classNames = map[string]ID{
	"ethernet controller":       classEthernet,
	"infiniband controller":     classInfiniBand,
	"fabric controller":         classFabric,
	"network controller":        classNetwork,
	"vga compatible controller": classVGA,
	"3d controller":             class3D,
	"display controller":        classDisplay,
	"host bridge":               classHostBridge,
	"pci bridge":                classPCIBridge,
	"infiniband":                classSerialIB,
	"processing accelerators":   classAccelerator,
}

// vendorNames holds how pci.ids spells, and has spelt, the vendors that are told apart here.
var vendorNames = []struct {
	name string
	id   ID
}{
	{"Intel Corporation", vendorIntel},
	{"NVIDIA Corporation", vendorNVIDIA},
	{"nVidia Corporation", vendorNVIDIA},
	{"Mellanox Technologies", vendorMellanox},
	{"Broadcom / LSI", vendorLSI},
	{"LSI Logic / Symbios Logic", vendorLSI},
	{"Broadcom Inc. and subsidiaries", vendorBroadcom},
	{"Broadcom Limited", vendorBroadcom},
	{"Advanced Micro Devices, Inc. [AMD/ATI]", vendorATI},
	{"Advanced Micro Devices, Inc. [AMD]", vendorAMD},
	{"PLX Technology, Inc.", 0x10b5},
	{"PMC-Sierra Inc.", 0x11f8},
	{"AMD Pensando Systems", vendorPensando},
	{"Pensando Systems", vendorPensando},
	{"Amazon.com, Inc.", vendorAmazon},
	{"Habana Labs Ltd.", vendorHabana},
	{"Microsoft Corporation", vendorMicrosoft},
	{"VMware", vendorVMware},
	{"XenSource, Inc.", vendorXen},
	{"Red Hat, Inc.", vendorVirtio},
	{"Dell", 0x1028},
}

// deviceAliases numbers the parts whose pci.ids name holds none of models.
var deviceAliases = []model{
	{vendorMellanox, 0x101e, "mlx5Gen Virtual Function"},
	{vendorMellanox, 0xa2d6, "BlueField-2 integrated"},
	{vendorMellanox, 0xa2dc, "BlueField-3 integrated"},
	{vendorMellanox, deviceDataDirect, "Data Direct"},
	{vendorLSI, devicePEX880xx, "PEX880xx"},
	{vendorLSI, devicePEX890xx, "PEX890xx"},
	{vendorNVIDIA, 0x2342, "GH200"},
	{vendorNVIDIA, 0x2941, "GB200"},
	{vendorNVIDIA, 0x31c2, "GB300"},
	{vendorATI, deviceES1000, "ES1000"},
	{vendorIntel, device440FX, "440FX"},
	{vendorIntel, device440BX, "440BX/ZX/DX - 82443BX/ZX/DX Host bridge"},
	{vendorIntel, deviceQ35, "82G33/G31/P35/P31 Express DRAM"},
}

const maxNameBytes = 128

// parseTitle reads "3D controller [0302]: NVIDIA Corporation GA100 [A100] [10de:20b2] (rev a1)",
// in which either the names or the numbers may be missing.
func (e *entry) parseTitle(title string) {
	e.text.machineReadable = strings.HasPrefix(title, `"`)
	class, device, ok := strings.Cut(strings.Join(strings.Fields(title), " "), ": ")
	if !ok || e.text.machineReadable {
		return
	}
	e.text.titled = true
	class, number := cutNumbers(class, len("0000"))
	e.Class = parseID(number)
	if number == "" {
		e.Class = classNames[strings.ToLower(class)]
	}
	device, _, _ = strings.Cut(device, " (prog-if ")
	device, revision, _ := strings.Cut(device, " (rev ")
	// The IDs are the kernel's, from boot, and the revision is read now.
	e.Unresponsive = strings.HasPrefix(revision, "ff)")
	e.Vendor, e.Device, e.Name = parseDevice(device)
	e.Name = strings.Clone(strings.ToValidUTF8(e.Name[:min(len(e.Name), maxNameBytes)], ""))
	e.VF = strings.Contains(device, "Virtual Function")
}

// parseDevice reads a vendor and a device, as in a title or after "Subsystem:".
func parseDevice(s string) (vendor, device ID, name string) {
	name, numbers := cutNumbers(s, len("0000:0000"))
	for _, v := range vendorNames {
		if rest, ok := strings.CutPrefix(name, v.name); ok {
			vendor, name = v.id, strings.TrimSpace(rest)
			break
		}
	}
	if before, number := cutNumbers(name, len("0000")); number != "" && strings.HasSuffix(before, "Device") {
		device, name = parseID(number), before
	}
	name = strings.TrimSpace(strings.TrimSuffix(name, "Device"))
	switch {
	case numbers != "":
		vendor, device = parseID(numbers[:4]), parseID(numbers[5:])
	case vendor == vendorVirtio && (strings.HasPrefix(name, "QEMU") || device != 0 && device < 0x1000):
		vendor = vendorQEMU // Red Hat has two vendor IDs under one name
	case device == 0:
		device = deviceByName(vendor, name)
	}
	return vendor, device, name
}

func deviceByName(vendor ID, name string) ID {
	for _, m := range models {
		if m.vendor == vendor && m.name == marketingName(name) {
			return m.device
		}
	}
	for _, m := range deviceAliases {
		if m.vendor == vendor && strings.Contains(name, m.name) {
			return m.device
		}
	}
	return 0
}

// cutNumbers splits off a last word of size characters, such as "0302" or "[10de:20b2]".
func cutNumbers(s string, size int) (before, numbers string) {
	start := strings.LastIndexByte(s, ' ') + 1
	word := strings.Trim(s[start:], "[]")
	if len(word) != size || !isHex(word[:4]) || size > 4 && (word[4] != ':' || !isHex(word[5:])) {
		return s, ""
	}
	return strings.TrimSpace(s[:start]), word
}
