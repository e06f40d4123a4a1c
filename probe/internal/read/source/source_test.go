package source

import (
	"bytes"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/test/encoded"
	"fabricprobe/test/machine"
)

// headBytes is as much as it takes to recognise a format.
const headBytes = 4096

const lspciText = `0000:41:00.0 Infiniband controller [0207]: Mellanox Technologies MT28908 Family [ConnectX-6] [15b3:101b]
	Control: I/O- Mem+ BusMaster+
	Capabilities: [60] Express (v2) Endpoint, MSI 00
		LnkCap:	Port #0, Speed 16GT/s, Width x16, ASPM not supported
		LnkSta:	Speed 16GT/s, Width x16
	Capabilities: [100 v1] Advanced Error Reporting
`

func smallNode() *machine.Node {
	n := machine.Boot(machine.TwoPortsReport())
	n.AddInfiniBand("mlx5_0", "0000:41:00.0", 200)
	n.AddRoCE("mlx5_1", "0000:41:00.1", 200, "10.0.0.1/24")
	return n
}

func decodeFacts(tb testing.TB, data []byte) *facts.Node {
	tb.Helper()
	node, err := Decode(tb.Context(), bytes.NewReader(data))
	if err != nil {
		tb.Fatal(err)
	}
	return node
}

func encode(tb testing.TB, node *facts.Node) []byte {
	tb.Helper()
	data, err := EncodeSnapshot(node)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

// padded is what tar makes of a live sysfs.
func padded(files fstest.MapFS) fstest.MapFS {
	files = maps.Clone(files)
	for name, file := range files {
		if file.Mode.IsRegular() && strings.HasPrefix(name, "sys/") {
			files[name] = &fstest.MapFile{Data: append(bytes.Clone(file.Data), make([]byte, 4096-len(file.Data))...)}
		}
	}
	return files
}

func TestEveryFormGivesTheSameFacts(t *testing.T) {
	n := smallNode()
	want := encode(t, decodeFacts(t, n.Tar(t)))
	if !bytes.Contains(want, []byte(`"10.0.0.1/24"`)) || !bytes.Contains(want, []byte(`"slurmd"`)) {
		t.Fatalf("the facts lack what the machine has:\n%s", want)
	}
	for name, data := range map[string][]byte{
		"tar from ./":          machine.Tar(t, n.FS(), "./"),
		"tar from /":           machine.Tar(t, n.FS(), "/"),
		"gzip, top folders":    encoded.Gzip(t, machine.Tar(t, n.FS(), "tmp/capture/")),
		"padded by tar":        machine.Tar(t, padded(n.FS()), ""),
		"snapshot":             want,
		"snapshot, gzip":       encoded.Gzip(t, want),
		"snapshot, with a BOM": append([]byte("\ufeff\n"), want...),
		"snapshot, UTF-16":     encoded.UTF16(want),
	} {
		if got := encode(t, decodeFacts(t, data)); !bytes.Equal(got, want) {
			t.Errorf("%s gives other facts:\n%s", name, got)
		}
	}
	folder := n.Write(t)
	for _, name := range []string{folder, filepath.Dir(folder)} {
		node, err := Load(t.Context(), name)
		if err != nil || !bytes.Equal(encode(t, node), want) {
			t.Errorf("the folder %s gives other facts: %v", name, err)
		}
	}
}

func TestPaddedHeaderIsNotReadAsConfigSpace(t *testing.T) {
	n := machine.Boot(machine.ACSReport())
	n.ConfigBytes = 64
	port := decodeFacts(t, machine.Tar(t, padded(n.FS()), "")).Tree().Function("0000:8d:10.0")
	if port.ACSState() != pcie.ACSUnknown {
		t.Errorf("ACS is %s, want unknown", port.ACSState())
	}
}

func TestSosreportTakesPCIFromItsLspci(t *testing.T) {
	files := fstest.MapFS{
		"sys/class/infiniband/mlx5_0/ports/1/state": {Data: []byte("4: ACTIVE\n")},
		"sos_commands/host/hostname":                {Data: []byte("gpu7\n")},
		"var/log/messages":                          {Data: []byte("noise")},
		sosLspci:                                    {Data: []byte(lspciText)},
	}
	node := decodeFacts(t, machine.Tar(t, files, "sosreport-gpu7/"))
	if node.Name != "gpu7" || len(node.Tree().NICs()) != 1 || len(node.RDMA) != 1 || node.PCIUnread != "" {
		t.Errorf("got %+v", node)
	}
}

func TestEachPartKnowsItsSource(t *testing.T) {
	folder := t.TempDir()
	load := func(name string, data []byte) (*facts.Node, string) {
		path := filepath.Join(folder, name)
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		node, err := Load(t.Context(), path)
		if err != nil {
			t.Fatal(err)
		}
		return node, path
	}
	want := func(node *facts.Node, part facts.Part, sources ...facts.Source) {
		t.Helper()
		if got := node.Sources[part]; !slices.Equal(got, sources) {
			t.Errorf("part %b of %s is from %+v, want %+v", part, node.Label, got, sources)
		}
	}
	pasted, path := load("ticket", []byte("It hangs.\n\n"+lspciText))
	want(pasted, facts.PartPCI, facts.Source{Name: path, Format: "lspci output", Line: 3})
	want(pasted, facts.PartRDMA)
	if got := pasted.WhyAbsent(facts.PartPCI | facts.PartRDMA); got != "lspci output says nothing of RDMA ports" {
		t.Errorf("the ports are absent because %q", got)
	}

	files := fstest.MapFS{"sys/class/infiniband/mlx5_0/ports/1/state": {Data: []byte("4: ACTIVE\n")}, sosLspci: {Data: []byte(lspciText)}}
	sosreport, path := load("sosreport", machine.Tar(t, files, ""))
	want(sosreport, facts.PartPCI, facts.Source{Name: path + "/" + sosLspci, Format: "lspci output", Line: 1})
	want(sosreport, facts.PartRDMA, facts.Source{Name: path, Format: "a tar archive"})

	stored := encode(t, sosreport)
	snapshot, path := load("snapshot", stored)
	want(snapshot, facts.PartPCI, facts.Source{Name: path, Format: "a snapshot"})
	if bytes.Contains(stored, []byte(folder)) {
		t.Errorf("the snapshot names its sources:\n%s", stored)
	}
}

func TestDevicesWithoutTheirPortsAreUnread(t *testing.T) {
	if node := decodeFacts(t, machine.Tar(t, fstest.MapFS{"sys/class/infiniband/mlx5_0/fw_ver": {}}, "")); node.RDMAUnread == "" {
		t.Errorf("got %+v", node)
	}
}

func TestNCCLConfIsKeptAsWritten(t *testing.T) {
	got := readNCCLConf(textFiles(map[string]string{"etc/nccl.conf": "#NCCL_A=1\n\nNCCL_ALGO = '2'\r\nTOKEN=x\nUCX_TLS=rc"}))
	if want := "NCCL_ALGO = '2'\r|UCX_TLS=rc"; strings.Join(got, "|") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestFolderLinksCannotLeaveIt(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(outside, []byte("secret"), 0o600); err != nil {
		t.Fatal(err)
	}
	folder := smallNode().Write(t)
	for name, target := range map[string]string{"proc/cmdline": outside, "proc/sys/kernel/hostname": strings.Repeat("../", 30) + outside} {
		link := filepath.Join(folder, name)
		if err := os.Remove(link); err != nil {
			t.Fatal(err)
		}
		if err := os.Symlink(target, link); err != nil {
			t.Fatal(err)
		}
	}
	node, err := Load(t.Context(), folder)
	if err != nil || bytes.Contains(encode(t, node), []byte("secret")) {
		t.Errorf("got %+v, %v", node, err)
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	archive := smallNode().Tar(t)
	for want, data := range map[string]string{
		"it is empty":               " \n",
		"an xz file":                "\xfd7zXZ\x00rest",
		"a zip archive":             "PK\x03\x04rest",
		"binary data":               "abc\x00def",
		"text of no known kind":     "Dear support,\nthe job hangs.\n",
		"a job's log":               "n1:7:7 [0] NCCL INFO Using network IB\n",
		"the archive is cut short":  string(archive[:len(archive)/2+100]),
		"compressed file is cut":    string(encoded.Gzip(t, []byte(lspciText))[:60]),
		"holds no sys/":             string(machine.Tar(t, fstest.MapFS{"a/x": {}, "b/x": {}}, "")),
		"has no bus/":               string(machine.Tar(t, fstest.MapFS{"sys/x": {}}, "")),
		"damaged or cut short":      `{"fabricprobe_snapshot": 1, "name": "n`,
		"the snapshot is damaged":   `{"fabricprobe_snapshot": 1, "pci": {"functions": [{"address": "$(reboot)"}]}}`,
		"use a newer fabricprobe":   `{"fabricprobe_snapshot": 2, "rdma": "another shape"}`,
		"this is a report":          `{"schema": 1, "verdict": "pass"}`,
		"is not a snapshot":         `{"name": "n1"}`,
		"limit of 4096 RDMA ports":  `{"fabricprobe_snapshot": 1, "rdma": [` + strings.Repeat("{},", 4096) + `{}]}`,
		"limit of 65536 interfaces": `{"fabricprobe_snapshot": 1, "network": {"routes": [` + strings.Repeat("{},", 65536) + `{}]}}`,
	} {
		if _, err := Decode(t.Context(), strings.NewReader(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// countingText is endless text that counts what has been read of it.
type countingText struct{ read int }

func (c *countingText) Read(p []byte) (int, error) {
	c.read += copy(p, bytes.Repeat([]byte{'y'}, len(p)))
	return len(p), nil
}

func TestEndlessInputIsRefusedAtTheLimit(t *testing.T) {
	var endless countingText
	_, err := Decode(t.Context(), &endless)
	if err == nil || !strings.Contains(err.Error(), "larger than the limit") || endless.read > MaxTextBytes+1<<20 {
		t.Errorf("got %v after %d bytes", err, endless.read)
	}
}

func TestLargeFileIsRefusedUnread(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "large"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.WriteAt(bytes.Repeat([]byte("text\n"), headBytes), 0); err != nil {
		t.Fatal(err)
	}
	if err := file.Truncate(MaxTextBytes + 1); err != nil {
		t.Fatal(err)
	}
	_, err = Decode(t.Context(), file)
	if read, _ := file.Seek(0, io.SeekCurrent); err == nil || !strings.Contains(err.Error(), "larger than the limit") || read > headBytes {
		t.Errorf("got %v after %d bytes", err, read)
	}
}

// Whichever files a partial capture lacks, it loads, and its snapshot holds the same facts.
func TestPartialCapturesSurviveASnapshot(t *testing.T) {
	whole := smallNode().FS()
	for seed := range uint64(60) {
		files := maps.Clone(whole)
		maps.DeleteFunc(files, func(name string, _ *fstest.MapFile) bool {
			sum := uint64(0)
			for _, c := range []byte(name) {
				sum = sum*31 + uint64(c)
			}
			return rand.New(rand.NewPCG(seed, sum)).Uint64N(100) < seed
		})
		first := encode(t, decodeFacts(t, machine.Tar(t, files, "")))
		if second := encode(t, decodeFacts(t, first)); !bytes.Equal(first, second) {
			t.Fatalf("seed %d: the snapshot changed:\n%s\n%s", seed, first, second)
		}
	}
}

func TestHostFacts(t *testing.T) {
	for _, c := range []struct {
		files    map[string]string
		platform facts.Platform
		iommu    facts.IOMMUMode
	}{
		{nil, "", ""},
		{map[string]string{"proc/cpuinfo": "flags\t: fpu hypervisor\n", "proc/cmdline": "intel_iommu=off"}, facts.VM, facts.IOMMUOff},
		{map[string]string{"proc/cpuinfo": "flags\t: fpu\n", "proc/cmdline": "intel_iommu=on iommu=pt"},
			facts.BareMetal, facts.IOMMUPassthrough},
		{map[string]string{"sys/class/dmi/id/sys_vendor": "QEMU", "sys/kernel/iommu_groups/0/type": "DMA-FQ", "proc/cmdline": "iommu=pt"},
			facts.VM, facts.IOMMUTranslating},
		{map[string]string{"sys/class/dmi/id/sys_vendor": "Amazon EC2", "sys/class/dmi/id/product_name": "c7g.metal"}, facts.BareMetal, ""},
		{map[string]string{"sys/class/dmi/id/sys_vendor": "Amazon EC2", "sys/kernel/iommu_groups/0/type": "identity"},
			facts.VM, facts.IOMMUPassthrough},
	} {
		if host := readHost(textFiles(c.files)); host.Platform != c.platform || host.IOMMU != c.iommu {
			t.Errorf("%v gives %q and %q, want %q and %q", c.files, host.Platform, host.IOMMU, c.platform, c.iommu)
		}
	}
}

func textFiles(texts map[string]string) fstest.MapFS {
	files := fstest.MapFS{}
	for name, text := range texts {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return files
}
