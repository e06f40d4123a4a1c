package why_test

import (
	"bytes"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fabricprobe/test/encoded"
	"fabricprobe/test/harness"
)

// capturedTickets gives each ticket's gist, and then phrases of its report.
var capturedTickets = map[string][]string{
	"acs-topo-m":                {"incomplete pcie.acs-redirect", "sudo lspci -vvv", "next: sudo fabricprobe node"},
	"all-links-half-rate":       {"incomplete rdma.rate-low", "100 Gb/s", "cables"},
	"best-nic":                  {"incomplete"},
	"bootstrap-on-link-local":   {"fail env.socket-ifname", "NCCL_SOCKET_IFNAME='=bond0'"},
	"container-lost-gpus":       {"fail gpu.no-access", "!reboot", "!drain"},
	"dmabuf-unsupported":        {"fail job.known-bug", "NCCL_DMABUF_ENABLE=0"},
	"driver-545-p2p":            {"fail job.known-bug", "545.23.08", "NCCL_P2P_DISABLE=1"},
	"fabric-manager-restarted":  {"fail gpu.multicast gpu17", "NCCL_NVLS_ENABLE=0"},
	"gid-search-bug-macvlan":    {"fail job.known-bug", "NCCL_IB_GID_INDEX=7"},
	"gid-zero-empty-in-pod":     {"fail env.gid-index pod-b", "NCCL_IB_GID_INDEX=17"},
	"hybrid-launch-line":        {"warn bind.oversubscribed", "PE=32"},
	"ibgda-driver-option":       {"fail gpu.ibgda", "PeerMappingOverride"},
	"mpi-small-shm":             {"warn env.shm", "--shm-size"},
	"nvlink-half-seated":        {"warn gpu.nvlink-down", "eseat"},
	"nvls-dual-port-bug":        {"fail job.known-bug", "2.19.3", "healthy"},
	"provider-abi-mismatch":     {"warn rdma.provider crow3", "ionic"},
	"routing-collision":         {"warn job.slow", "between tern1 and tern2"},
	"ucx-built-for-other-verbs": {"warn rdma.provider", "Rebuild"},
	"vvvxxx-acs":                {"fail pcie.acs-redirect"},
}

func TestCapturedTickets(t *testing.T) {
	t.Parallel()
	captures := harness.Captures(t)
	for name, want := range capturedTickets {
		t.Run(name, func(t *testing.T) {
			files, thread := filesOf(t, filepath.Join(captures, "tickets", name)), "Hi all, it's broken. Any ideas?\n"
			wantReport(t, why("--json", folder(t, files)).Run(t).Report(t), want[0], want[1:]...)
			for _, name := range slices.Sorted(maps.Keys(files)) {
				thread += "\nHere is some output:\n\n```\n" + files[name] + "\n```\n"
			}
			wantReport(t, explainText(t, thread), want[0], want[1:]...)
		})
	}
}

// The threads of testdata are model-written, after the five reports of docs/symptoms.md.
var threads = map[string][]string{
	"rails.md":        {"warn env.cross-nic", "NCCL_IB_GID_INDEX", "NCCL_IB_HCA", "next: fabricprobe pair --ssh gpu-b", "fabricprobe diff"},
	"two-ports.md":    {"incomplete pcie.ports-exceed-link", "only one of the two NICs", "one card", "next: sudo fabricprobe node"},
	"acs.md":          {"fail pcie.acs-redirect", "next: sudo fabricprobe node"},
	"idle-nics.md":    {"warn job.slow", "20%", "one port's worth", "UCX_MAX_RNDV_RAILS", "next: fabricprobe traffic"},
	"lost-binding.md": {"warn bind.overridden( node7)? 1", "fabricprobe bind"},
}

func TestThreadsHoweverTheyWereSaved(t *testing.T) {
	t.Parallel()
	for name, want := range threads {
		text := read(t, filepath.Join("testdata", name))
		forms := encoded.Forms(t, []byte(text))
		forms["CRLF"], forms["quoted in a mail"] = []byte(strings.ReplaceAll(text, "\n", "\r\n")), []byte("> "+strings.ReplaceAll(text, "\n", "\n> "))
		forms["no-break spaces"] = []byte(strings.ReplaceAll(text, "  ", " \u00a0"))
		forms["no line breaks in a block"] = regexp.MustCompile("(?s)```.*?```").ReplaceAllFunc([]byte(text), func(block []byte) []byte {
			return bytes.ReplaceAll(block, []byte("\n"), []byte(" "))
		})
		for form, saved := range forms {
			t.Run(name+"/"+form, func(t *testing.T) { wantReport(t, explainText(t, string(saved)), want[0], want[1:]...) })
		}
	}
}

func TestExplainTakesAStatusACodeOrALine(t *testing.T) {
	t.Parallel()
	for text, phrase := range map[string]string{
		"12": "IBV_WC_RETRY_EXC_ERR", "ibv_wc_loc_prot_err": "status 4", "vendor err 129": "status 12", "0x81": "status 12",
		"110": "ibv_modify_qp", "ncclSystemError": "system call", "NCCL WARN Cuda failure 2 out of memory": "GPU memory",
		"n1:7:8 [0] NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory": "rdma.memlock",
		"n1:7:8 [0] NCCL INFO NET/Plugin: Could not find: libnccl-net.so":                  "no fault",
	} {
		if result := harness.Run(t, "explain", text); result.Status != 0 || !strings.Contains(result.Stdout, phrase) {
			t.Errorf("%s: want %q: %v", text, phrase, result)
		}
	}
}
