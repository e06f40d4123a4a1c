//go:build lab

package pcie_test

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

func decode(t *testing.T, result harness.Result) *probe.Report {
	t.Helper()
	var r probe.Report
	if err := json.Unmarshal([]byte(result.Stdout), &r); err != nil {
		t.Fatalf("%v\n%s", err, result)
	}
	return &r
}

// wantACS checks the root ports above the guest's two rails, and returns their addresses.
func wantACS(t *testing.T, g *lab.Guest, prefix, want string) []string {
	t.Helper()
	states := map[string]string{}
	for _, f := range decode(t, g.Run(t, prefix+"fabricprobe topo --json")).Tree {
		if f.Role == probe.PCIRootPort {
			states[f.Address] = f.ACS
		}
	}
	if got := slices.Collect(maps.Values(states)); !slices.Equal(got, []string{want, want}) {
		t.Fatalf("ACS is %v, want %s at two ports", states, want)
	}
	return slices.Sorted(maps.Keys(states))
}

// fixFor returns the fix that the guest would get if it were bare metal and its NICs were GPUs.
func fixFor(t *testing.T, g *lab.Guest) []string {
	t.Helper()
	snapshot := g.MustRun(t, "fabricprobe node --save n1.json > /dev/null || true; cat n1.json")
	for pattern, value := range map[string]string{
		`("class": ?)"0200"`: `"0302"`, `("emulated": ?)true`: "false", `("platform": ?)"vm"`: `"bare-metal"`,
	} {
		snapshot = regexp.MustCompile(pattern).ReplaceAllString(snapshot, "${1}"+value)
	}
	r := decode(t, harness.Command{Args: []string{"topo", "--json", "--from", "-"}, Stdin: snapshot}.Run(t))
	for _, f := range r.Findings {
		if f.Rule == "pcie.acs-redirect" {
			return f.Fix
		}
	}
	t.Fatalf("no ACS finding among %+v", r.Findings)
	return nil
}

func TestThePrintedFixClearsARealRootPort(t *testing.T) {
	options := lab.Options{Nodes: 1, IOMMU: true}
	l := lab.Boot(t, options)
	l.ShortenGIDTables(t)
	g := l.Node(1)
	ports := wantACS(t, g, "", "redirect")
	wantACS(t, g, lab.AsUser, "unknown")
	for _, flag := range []string{"-vvv", "-xxxx"} {
		// lspci cannot tell that a virtio NIC carries RDMA, so it is shown as a GPU.
		const asGPU = `sed -E 's/ Ethernet controller:/ 3D controller:/; s/^(00: f4 1a( ..){8}) 00 02/\1 02 03/'`
		r := decode(t, g.Run(t, "lspci "+flag+" | "+asGPU+" | fabricprobe topo --json --from -"))
		if !slices.ContainsFunc(r.Tree, func(f probe.PCIFunction) bool { return f.Address == ports[0] && f.ACS == "redirect" }) {
			t.Errorf("from lspci %s: %+v", flag, r.Tree)
		}
	}

	fix := strings.Join(fixFor(t, g), "\n")
	g.MustRun(t, fix)
	wantACS(t, g, "", "clear")
	for _, port := range ports {
		if out := g.MustRun(t, "lspci -vvv -s "+port); !regexp.MustCompile(`ACSCtl:.*ReqRedir- CmpltRedir-`).MatchString(out) {
			t.Errorf("lspci disagrees:\n%s", out)
		}
	}

	option := regexp.MustCompile(`"pci=disable_acs_redir=.*"`).FindString(fix)
	t.Run("kernel option by address", func(t *testing.T) {
		options.KernelArgs = []string{option}
		wantACS(t, lab.Boot(t, options).Node(1), "", "clear")
	})
}

// The guest is of every shape that the lab offers, so that one boot tests those too.
func TestKernelOptionByModel(t *testing.T) {
	l := lab.Boot(t, lab.Options{
		Nodes: 1, Kernel: "6.12", Sockets: 2, Cores: 1, Threads: 2, IOMMU: true,
		KernelArgs: []string{"pci=disable_acs_redir=pci:1b36:000c"},
	})
	wantACS(t, l.Node(1), "", "clear")

	if !strings.HasPrefix(l.Release, "6.12.") {
		t.Errorf("the kernel is %s", l.Release)
	}
	got := l.Node(1).MustRun(t, `cd /sys; modprobe dummy
		cat devices/system/node/node1/cpulist devices/system/cpu/cpu0/topology/thread_siblings_list
		cat kernel/iommu_groups/0/type class/infiniband/*/ports/1/state`)
	if !strings.HasPrefix(got, "2-3\n0-1\nDMA") || !strings.HasSuffix(got, "\n4: ACTIVE\n") {
		t.Errorf("got:\n%s", got)
	}
}
