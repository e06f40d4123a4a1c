package node_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os/exec"
	"slices"
	"testing"
	"testing/fstest"

	"fabricprobe/probe"
	"fabricprobe/probe/node"
	"fabricprobe/test/machine"
)

// faultyMachines returns the same machine, sound and with each of several faults.
func faultyMachines() (sound *machine.Node, faulty map[string]*machine.Node) {
	faulty = map[string]*machine.Node{}
	for name, plant := range map[string]func(*machine.Node){
		"ACS":     func(n *machine.Node) { n.At(machine.HGXGPU(7)).Parent().ACSControl = machine.ACSIsolating },
		"width":   func(n *machine.Node) { n.At(machine.HGXNIC(7)).Width = 8 },
		"down":    func(n *machine.Node) { n.NIC("mlx5_3").State = machine.NoCable },
		"rate":    func(n *machine.Node) { n.NIC("mlx5_3").Gbps = 200 },
		"memlock": func(n *machine.Node) { n.SlurmdMemlock = "65536" },
	} {
		faulty[name] = machine.InfiniBandHGX(1)
		plant(faulty[name])
	}
	return machine.InfiniBandHGX(1), faulty
}

func TestAnUnreadableFileNeverMakesAPass(t *testing.T) {
	sound, faulty := faultyMachines()
	soundFiles := sound.FS()
	for fault, n := range faulty {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			files, random := n.FS(), rand.New(rand.NewPCG(1, uint64(len(fault))))
			// Those that show the fault, and some others.
			for _, name := range slices.Sorted(maps.Keys(files)) {
				if bytes.Equal(files[name].Data, soundFiles[name].Data) && random.IntN(len(files)) > 4 {
					continue
				}
				damaged := maps.Clone(files)
				damaged[name] = &fstest.MapFile{Mode: fs.ModeDir} // Even root cannot read that.
				from := tempFile(t, machine.Tar(t, damaged, ""))
				if report := inspect(t, node.Options{From: from}); report.Verdict == probe.VerdictPass {
					t.Errorf("it passes without %s", name)
				}
			}
		})
	}
}

func TestACutListingNeverPasses(t *testing.T) {
	n := machine.New("n1")
	n.IOMMU = "identity"
	up := n.Root("0000:10:01.0", 0, machine.RootGen5).Add("0000:11:00.0", machine.PEX89Up)
	for i, part := range []machine.Part{machine.NVMe, machine.H100, machine.ConnectX7} {
		up.Add(fmt.Sprintf("0000:12:0%d.0", i), machine.PEX89Down).Add(fmt.Sprintf("0000:1%d:00.0", 3+i), part)
	}
	n.At("0000:15:00.0").Width = 8
	for _, form := range []string{"-vvv", "-vvvxxx", "-xxxx"} {
		text, err := exec.Command("lspci", "-F", tempFile(t, []byte(n.Hex())), "-nnD", form).Output()
		if err != nil {
			t.Fatal(err)
		}
		random := rand.New(rand.NewPCG(1, 2))
		for range 150 {
			cut := text[:random.IntN(len(text))]
			if random.IntN(2) == 0 {
				cut = cut[:bytes.LastIndexByte(cut, '\n')+1]
			}
			report, err := node.Inspect(t.Context(), node.Options{From: tempFile(t, cut)})
			if err == nil && report.Verdict == probe.VerdictPass {
				t.Fatalf("lspci %s passes when it ends in:\n%s", form, cut[max(0, len(cut)-400):])
			}
		}
	}
}
