package pcie_test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"fabricprobe/pcie"
	"fabricprobe/test/machine"
)

// sample has a fault of each kind that the parser must not lose.
func sample() *machine.Machine {
	m := machine.ACSReport()
	m.At("0000:8a:00.0").Width = 8
	m.At("0000:8b:00.0").Uncorrectable = 1 << 14
	part := machine.ConnectX6Dx
	part.ATS = true
	port := m.Root("0000:00:03.0", 0, machine.RootGen4)
	port.TargetGen = 3
	port.Add("0000:03:00.0", part).ATSEnabled = true
	return m
}

func TestEveryLspciOptionGivesTheSameFacts(t *testing.T) {
	m := sample()
	want := registersOf(read(t, m))
	for _, flags := range []string{
		"-vvv", "-vv", "-vvv -D", "-vvv -nn", "-vvv -n", "-vvv -nn -D -k", "-vvv -PP", "-vvv -PP -D", "-vvv -x",
		"-xxxx", "-xxxx -nn -D", "-vvv -xxxx",
	} {
		if diff := cmp.Diff(want, registersOf(parse(t, lspci(t, m.Hex(), strings.Fields(flags)...)))); diff != "" {
			t.Errorf("lspci %s (-sysfs +lspci):\n%s", flags, diff)
		}
	}
}

func eachLine(text, prefix, suffix string) string {
	var b strings.Builder
	for line := range strings.Lines(text) {
		b.WriteString(prefix + strings.TrimSuffix(line, "\n") + suffix + "\n")
	}
	return b.String()
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func replacing(old, with string) func(string) string {
	return func(s string) string { return strings.ReplaceAll(s, old, with) }
}

var manglings = map[string]func(string) string{
	"CRLF":           replacing("\n", "\r\n"),
	"CR":             replacing("\n", "\r"),
	"BOM":            func(s string) string { return "\ufeff" + s },
	"UTF-16LE":       func(s string) string { return inUTF16("\ufeff"+s, binary.LittleEndian) },
	"UTF-16BE":       func(s string) string { return inUTF16("\ufeff"+s, binary.BigEndian) },
	"prompt":         func(s string) string { return "root@n1:~# lspci -vvv\n[sudo] password for op:\n" + s + "root@n1:~# " },
	"spaces":         replacing("\t", "    "),
	"no indentation": replacing("\n\t", "\n"),
	"no-break space": replacing(" ", "\u00a0"),
	"no blank lines": replacing("\n\n", "\n"),
	"double spacing": replacing("\n", "\n\n"),
	"no last end":    func(s string) string { return strings.TrimRight(s, "\n") },
	"padded":         func(s string) string { return eachLine(s, "    ", "  ") },
	"mail quote":     func(s string) string { return eachLine(s, "> > ", "") },
	"pdsh":           func(s string) string { return eachLine(s, "gpu-07: ", "") },
	"colour":         func(s string) string { return eachLine(s, "\x1b[01;31m\x1b[K", "\x1b[m") },
	"ticket":         func(s string) string { return "It hangs.\n8a:00.0 looks odd\n```console\n" + s + "```\nThanks\n" },
	"warnings":       replacing("\n\n", "\npcilib: sysfs_read_vpd: read failed: Input/output error\n\n"),
	"pasted twice":   func(s string) string { return s + s },
}

func TestTextAsPeopleSendIt(t *testing.T) {
	for _, flag := range []string{"-vvv", "-xxxx"} {
		text := lspci(t, sample().Hex(), flag)
		want := parse(t, text)
		for name, mangle := range manglings {
			got, err := pcie.ParseLspci([]byte(mangle(text)))
			if diff := cmp.Diff(want, got); err != nil || diff != "" {
				t.Errorf("%s, %s: %v (-want +got):\n%s", flag, name, err, diff)
			}
		}
		if diff := cmp.Diff(want, parse(t, lspci(t, sample().Hex())+text)); diff != "" {
			t.Errorf("%s after a plain listing (-want +got):\n%s", flag, diff)
		}
	}
}

func TestPartialOutputIsUnknownNeverClear(t *testing.T) {
	m := machine.ACSReport()
	dump := m.Hex()
	text := lspci(t, dump, "-vvv")
	m.ConfigBytes = 64
	without := func(pattern string) string { return regexp.MustCompile(pattern).ReplaceAllString(text, "") }
	for name, partial := range map[string]string{
		"without root":    lspci(t, m.Hex(), "-vvv"),
		"one -v":          lspci(t, dump, "-v"),
		"-x":              lspci(t, dump, "-x"),
		"-xxx":            lspci(t, dump, "-xxx"),
		"no ACSCtl lines": without(`.*ACSCtl.*\n`),
		"ACSCtl cut":      without(` ReqRedir.*`),
		"no capabilities": without(`.*(Capabilities|ACS).*\n`),
		"GPUs only":       lspci(t, dump, "-vvv", "-d", "10de:"),
	} {
		tree := pcie.NewTree(parse(t, partial))
		if got := tree.Path(tree.GPUs()[0], tree.GPUs()[1]).ACS(); got != pcie.ACSUnknown {
			t.Errorf("%s: ACS is %s", name, got)
		}
	}
}

func TestAPasteCutAnywhereInventsNothing(t *testing.T) {
	m := machine.New("n1")
	port := m.Root("0000:00:01.0", 0, machine.RootGen3)
	port.ACSControl = machine.ACSIsolating
	port.Add("0000:01:00.0", machine.P100)
	text := lspci(t, m.Hex(), "-vvv")
	for n := range len(text) {
		inv, _ := pcie.ParseLspci([]byte(text[:n]))
		for _, f := range inv.Functions {
			if f.Link.Current().Below(f.Link.Capable()) {
				t.Fatalf("a cut after %q degrades the link", text[max(0, n-40):n])
			}
			if f.Type == pcie.RootPort && f.ACSState() == pcie.ACSClear {
				t.Fatalf("a cut after %q clears ACS", text[max(0, n-40):n])
			}
		}
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	dump := sample().Hex()
	text := lspci(t, dump, "-vvv")
	for _, c := range []struct{ text, want string }{
		{lspci(t, dump), "plain lspci"},
		{lspci(t, dump, "-nnk"), "plain lspci"},
		{lspci(t, dump, "-tv"), "lspci -t"},
		{lspci(t, dump, "-mm"), "lspci -m"},
		{lspci(t, dump, "-vmm"), "lspci -m"},
		{lspci(t, dump, "-vvv", "-P"), "lspci -P"},
		{"\t\tACSCtl:\tSrcValid+ TransBlk- ReqRedir+\n", "without the lines that name the devices"},
		{eachLine(text, "n1: ", "") + eachLine(text, "n2: ", ""), `mixes the hosts "n1" and "n2"`},
		{text + strings.ReplaceAll(text, "ReqRedir+", "ReqRedir-"), "differently on lines"},
		{strings.Replace(dump, "\n20: ", "\n30: ", 1), "line 4: the hex dump of 0000:80:02.0 goes on at offset 30"},
		{strings.Replace(dump, "10: 00", "10: 0g", 1), `line 3: the hex dump of 0000:80:02.0 has "0g"`},
		{strings.Repeat("00:00.0 x\n", pcie.MaxFunctions+1), "more than 65536 PCI functions"},
	} {
		if _, err := pcie.ParseLspci([]byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	if _, err := pcie.ParseLspci(make([]byte, pcie.MaxTextBytes+1)); err == nil || !strings.Contains(err.Error(), "over the limit") {
		t.Errorf("oversized text: %v", err)
	}
	for _, other := range []string{"", "hello\n", "12:10.5 lunch\n", "00:00.0 x\n10: 00"} {
		if _, err := pcie.ParseLspci([]byte(other)); !errors.Is(err, pcie.ErrNotLspci) {
			t.Errorf("%q: %v", other, err)
		}
	}
}

func TestDevicesAreKnownByNameOrNumber(t *testing.T) {
	for _, c := range []struct{ title, kind, model string }{
		{"3D controller: NVIDIA Corporation Device 2330 (rev a1)", "gpu", "H100 SXM5 80GB"},
		{"3D controller [0302]: NVIDIA Corporation Device [10de:2fff] (rev a1)", "gpu", "10de:2fff"},
		{"VGA compatible controller: NVIDIA Corporation AD102 [GeForce RTX 4090] (rev a1) (prog-if 00 [VGA controller])", "gpu", "GeForce RTX 4090"},
		{"Processing accelerators: Advanced Micro Devices, Inc. [AMD/ATI] Aqua Vanjaram [Instinct MI300X]", "gpu", "Instinct MI300X"},
		{"VGA compatible controller: ASPEED Technology, Inc. ASPEED Graphics Family (rev 52)", "", "ASPEED Technology, Inc. ASPEED Graphics Family"},
		{"Bridge: NVIDIA Corporation Device 22a3 (rev a1)", "", "10de:22a3"},
		{"Infiniband controller: Mellanox Technologies MT28908 Family [ConnectX-6]", "nic", "ConnectX-6"},
		{"Ethernet controller: Mellanox Technologies MT43244 BlueField-3 integrated ConnectX-7 network controller (rev 01)", "nic", "BlueField-3"},
		{"DMA controller: Mellanox Technologies MT43244 BlueField-3 SoC Management Interface", "", "MT43244 BlueField-3 SoC Management Interface"},
		{"Ethernet controller: Amazon.com, Inc. Elastic Fabric Adapter (EFA)", "nic", "Elastic Fabric Adapter (EFA)"},
		{"0200: 14e4:1750 (rev 11)", "nic", "14e4:1750"},
		{"Class 0200: Device 14e4:165f", "", "14e4:165f"},
	} {
		f := parse(t, "01:00.0 "+c.title+"\n\tControl: I/O-\n").Functions[0]
		if f.IsGPU() != (c.kind == "gpu") || f.IsNIC() != (c.kind == "nic") || f.Model() != c.model || f.Unidentified() {
			t.Errorf("%s: GPU %v, NIC %v, model %q", c.title, f.IsGPU(), f.IsNIC(), f.Model())
		}
	}
}

func TestVFsAndVirtualChipsetsInLspciOutput(t *testing.T) {
	for _, flags := range [][]string{{"-xxxx"}, {"-vvv", "-xxxx"}} {
		tree := pcie.NewTree(parse(t, lspci(t, assorted().Hex(), flags...)))
		if vf := at(t, tree, "0000:0a:00.2"); !vf.VF || tree.Card(vf).Address != "0000:09:00.0" {
			t.Errorf("%v: the VF is %+v", flags, vf)
		}
	}
	m := machine.New("guest")
	m.Root("0000:00:02.0", -1, machine.RootQEMU).Add("0000:01:00.0", machine.H100)
	if !parse(t, lspci(t, m.Hex(), "-vvv")).Emulated || parse(t, lspci(t, sample().Hex(), "-vvv")).Emulated {
		t.Error("a guest is not told from bare metal")
	}
}

func TestARevisionOfAllOnesIsADeviceThatHasLeft(t *testing.T) {
	const gpu = " 3D controller: NVIDIA Corporation Device 2330 (rev %s)\n\tFlags: fast devsel\n\n"
	functions := parse(t, fmt.Sprintf("19:00.0"+gpu+"1a:00.0"+gpu, "a1", "ff")).Functions
	if len(functions) != 2 || functions[0].Unresponsive || !functions[1].Unresponsive {
		t.Errorf("got %+v", functions)
	}
}

func TestLinesThatOnlyALiveLspciPrints(t *testing.T) {
	inv := parse(t, `19:00.0 3D controller: NVIDIA Corporation Device 2330 (rev ff) (prog-if ff)
	!!! Unknown header type 7f
	Kernel driver in use: nvidia

1a:00.0 Ethernet controller: Mellanox Technologies CX8 Family [ConnectX-8]
	NUMA node: 3
	IOMMU group: 17
		LnkSta:	Speed 64GT/s, Width x16
			 Retimer- 2Retimers- CrosslinkRes: unsupported, FltMode+
		UESta:	DLP- SDES- TLP- FCP- CmpltTO- CmpltAbrt- UnxCmplt- RxOF- MalfTLP+
			ECRC+ UnsupReq- ACSViol+ UncorrIntErr-
		UEMsk:	DLP- SDES- TLP- FCP- CmpltTO- CmpltAbrt- UnxCmplt- RxOF- MalfTLP-
			ECRC+ UnsupReq- ACSViol- UncorrIntErr-
		UESvrt:	DLP+ SDES+ TLP- FCP+ CmpltTO- CmpltAbrt- UnxCmplt- RxOF+ MalfTLP+
			ECRC- UnsupReq- ACSViol+ UncorrIntErr+
	Kernel driver in use: vfio-pci
`)
	gpu, nic := inv.Functions[0], inv.Functions[1]
	if !gpu.Unresponsive || *nic.NUMA != 3 || nic.IOMMU != pcie.IOMMUPresent || !nic.PassedThrough() ||
		*nic.Link != (pcie.Link{Speed: 6, Width: 16, Flit: true}) {
		t.Errorf("got %+v and %+v", gpu, nic)
	}
	if got := strings.Join(nic.AER.Faults(), " "); got != "MalfTLP ACSViol" {
		t.Errorf("the unmasked errors are %q", got)
	}
}

func FuzzParseLspci(f *testing.F) {
	m := machine.TwoPortsReport()
	m.ConfigBytes = 256
	f.Add(m.Hex())
	f.Add("n1: 00:01.0 PCI bridge [0604]: Intel Corporation Device [8086:352a]\nn1: Bus: primary=00, secondary=01, subordinate=ff\n" +
		"n1: Capabilities: [40] Express (v2) Root Port\nn1: ACSCtl: ReqRedir+\n" +
		"n1: 00:01.0/01:00.0 3D controller: NVIDIA Corporation Device 2330\nn1: LnkSta: Speed 8GT/s, Width x16\n")
	f.Fuzz(func(t *testing.T, text string) {
		inv, err := pcie.ParseLspci([]byte(text))
		if err != nil {
			return
		}
		tree := pcie.NewTree(inv)
		first := tree.Function(inv.Functions[0].Address)
		for i := range inv.Functions {
			function := &inv.Functions[i]
			if again, err := pcie.ParseAddress(string(function.Address)); err != nil || again != function.Address {
				t.Errorf("the address %q is not canonical", function.Address)
			}
			if gbps, _ := tree.Path(first, function).Ceiling(); gbps < 0 || gbps > 64*63 {
				t.Errorf("a ceiling of %g Gb/s", gbps)
			}
		}
	})
}

func TestAPortWithALinkAndNothingBelowIsADeadEnd(t *testing.T) {
	m := machine.New("n1")
	m.Root("0000:00:01.0", 0, machine.RootGen5).Add("0000:01:00.0", machine.H100)
	m.Root("0000:00:02.0", 0, machine.RootGen5) // an empty slot
	for _, text := range []string{m.Hex(), lspci(t, m.Hex(), "-vvv", "-D")} {
		start, _, _ := strings.Cut(text, "0000:01:00.0 ")
		if whole, cut := parse(t, text).DeadEnds, parse(t, start).DeadEnds; len(whole) > 0 || len(cut) != 1 || cut[0] != "0000:00:01.0" {
			t.Errorf("the whole listing has the dead ends %v, and its start %v", whole, cut)
		}
	}
}

func TestUTF16WithoutAMarkIsRefusedByName(t *testing.T) {
	for _, order := range []binary.AppendByteOrder{binary.LittleEndian, binary.BigEndian} {
		_, err := pcie.ParseLspci([]byte(inUTF16("01:00.0 3D controller: NVIDIA Corporation GA100\n\tControl: I/O- Mem+\n", order)))
		if !errors.Is(err, pcie.ErrNotLspci) || !strings.Contains(err.Error(), "UTF-16 without a byte order mark") {
			t.Errorf("%v: got %v", order, err)
		}
	}
}
