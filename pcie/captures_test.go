package pcie_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"fabricprobe/pcie"
	"fabricprobe/test/harness"
	"fabricprobe/test/machine"
)

// asLspci spells a function's link and ACS registers as lspci does.
func asLspci(f pcie.Function) []string {
	mode := func(m pcie.Mode) string {
		if m.Speed == 0 {
			return fmt.Sprintf("unknown x%d", m.Width)
		}
		return fmt.Sprintf("%gGT/s x%d", m.Speed.GTs(), m.Width)
	}
	var lines []string
	if f.Link != nil {
		lines = append(lines, "LnkCap "+mode(f.Link.Capable()), "LnkSta "+mode(f.Link.Current()))
	}
	if f.ACS != nil {
		lines = append(lines, strings.TrimSpace("ACSCap "+f.ACS.Supported.String()), strings.TrimSpace("ACSCtl "+f.ACS.Enabled.String()))
	}
	return lines
}

func TestHexDumpsDecodeAsInLspci(t *testing.T) {
	dumps, err := filepath.Glob(filepath.Join(harness.Captures(t), "pci-hex", "*.txt"))
	if err != nil || len(dumps) == 0 {
		t.Fatalf("no hex dumps: %v", err)
	}
	register := regexp.MustCompile(`(LnkCap|LnkSta):.*Speed ([^ ,]+).*Width (x\d+)|(ACSCap|ACSCtl):(.*)`)
	unset := regexp.MustCompile(`\w+-`)
	links, acs := 0, 0
	for _, dump := range dumps {
		text := hexAlone(slurp(t, dump))
		decoded, inv := lspci(t, text, "-vvv", "-D"), parse(t, text)
		want, got := map[pcie.Address][]string{}, map[pcie.Address][]string{}
		for paragraph := range strings.SplitSeq(strings.TrimSpace(decoded), "\n\n") {
			address := pcie.Address(strings.Fields(paragraph)[0])
			want[address] = nil
			for _, m := range register.FindAllStringSubmatch(paragraph, -1) {
				fields := strings.Fields(strings.Join(m[1:5], " ") + unset.ReplaceAllString(m[5], ""))
				want[address] = append(want[address], strings.Join(fields, " "))
			}
		}
		for _, f := range inv.Functions {
			got[f.Address] = asLspci(f)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-lspci +ours):\n%s", filepath.Base(dump), diff)
		}
		// Older releases of lspci do not print flit mode.
		noFlit := cmpopts.IgnoreFields(pcie.Link{}, "Flit")
		if diff := cmp.Diff(registersOf(parse(t, decoded)), registersOf(inv), noFlit); diff != "" {
			t.Errorf("%s (-from lspci's text +from the hex):\n%s", filepath.Base(dump), diff)
		}
		links, acs = links+strings.Count(decoded, "LnkSta:"), acs+strings.Count(decoded, "ACSCtl:")
	}
	t.Logf("%d dumps, %d links, %d ACS capabilities", len(dumps), links, acs)
}

// hexAlone drops the decoded text that some dumps have beside their hex.
func hexAlone(dump string) string {
	return regexp.MustCompile(`(?m)^[ \t]+\S.*\n`).ReplaceAllString(dump, "")
}

func TestHexCutAt256BytesIsUnknownUnlessTheTextGoesOn(t *testing.T) {
	dump := slurp(t, harness.Captures(t), "pci-hex", "cap-dpc.txt")
	for text, want := range map[string]pcie.ACSState{hexAlone(dump): pcie.ACSUnknown, dump: pcie.ACSClear} {
		if f := parse(t, text).Functions[0]; f.Type != pcie.DownstreamPort || f.ACSState() != want {
			t.Errorf("a %s port whose ACS is %s, not %s", f.Type, f.ACSState(), want)
		}
	}
}

func TestFlitModeIsRead(t *testing.T) {
	if f := parse(t, slurp(t, harness.Captures(t), "pci-hex", "cap-flitmode.txt")).Functions[0]; !f.Link.Flit {
		t.Errorf("got %+v", f.Link)
	}
}

func TestTheHGXCaptureHoweverItIsSent(t *testing.T) {
	text := slurp(t, harness.Captures(t), "lspci-text", "dell-hgx-h100.lspci-vvv.txt")
	want := parse(t, text)
	if tree := pcie.NewTree(want); want.Total != 517 || want.Emulated || len(tree.GPUs()) != 8 || len(tree.NICs()) != 12 {
		t.Fatalf("%d functions, %d GPUs, %d NICs", want.Total, len(tree.GPUs()), len(tree.NICs()))
	}
	for name, mangle := range manglings {
		if diff := cmp.Diff(want.Trim(), parse(t, mangle(text)).Trim()); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

// The capture has the whole tree only as lspci -tv, so the test builds the machine from that.
func TestDistancesEqualNvidiaSmi(t *testing.T) {
	base := filepath.Join(harness.Captures(t), "smi-topo", "puget-threadripper-pro-wrx90")
	line := regexp.MustCompile(`\[0000:(\w\w)\]|(?:-(\w\w\.\d)-\[(\w\w)\]--\+|\\)-(\w\w\.\d)  (NVIDIA.*RTX|Mellanox)`)
	m := machine.New("puget")
	var rootBus, bus string
	var port *machine.Function
	for _, match := range line.FindAllStringSubmatch(slurp(t, base+".lspci-tv.txt"), -1) {
		if match[1] != "" {
			rootBus = match[1]
			continue
		}
		if match[2] != "" {
			port, bus = m.Root("0000:"+rootBus+":"+match[2], -1, machine.RootGen5), match[3]
		}
		port.Add("0000:"+bus+":"+match[4], map[bool]machine.Part{true: machine.ConnectX7, false: machine.A100}[match[5] == "Mellanox"])
	}
	tree := pcie.NewTree(read(t, m))
	devices := append(tree.GPUs(), tree.NICs()...)
	rows := strings.Split(slurp(t, base+".topo-m.txt"), "\n")[1:5]
	if len(devices) != len(rows) {
		t.Fatalf("%d devices for %d rows", len(devices), len(rows))
	}
	for i, row := range rows {
		for j, want := range strings.Fields(row)[1:5] {
			if got := tree.Distance(devices[i], devices[j]).String(); i != j && got != want {
				t.Errorf("%s to %s is %s, and %s to nvidia-smi", devices[i].Address, devices[j].Address, got, want)
			}
		}
	}
}
