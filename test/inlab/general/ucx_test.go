//go:build lab

package general_test

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/lab"
)

// Soft-RoCE gives datagrams a GID that UCX does not expect, and without the second UCX may pair ports of different rails.
const ucxInLab = "UCX_UD_VERBS_ETH_DGID_CHECK=n UCX_IB_ROCE_LOCAL_SUBNET=y "

var ucxSettings = []string{
	"", "UCX_TLS=rc", "UCX_TLS=ud", "UCX_TLS=tcp", "UCX_TLS=dc,tcp", "UCX_TLS=^rc", "UCX_TLS=^ib", "UCX_TLS=rc_verbs,ud:aux",
	"UCX_TLS=rc_verbs,sm,self", "UCX_TLS=rc_verbs,tcp", "UCX_TLS=^ud", "UCX_TLS=rc_x", "UCX_TLS=dc", "UCX_TLS=RC", "UCX_TLS=all,rc",
	"UCX_TLS=", "UCX_TLS=sm,self",
	"UCX_NET_DEVICES=rxe1:1", "UCX_NET_DEVICES=rxe0:1,rxe9:1", "UCX_NET_DEVICES=eth0", "UCX_NET_DEVICES=rxe0:2", "UCX_NET_DEVICES='rxe*'",
	"UCX_NET_DEVICES=rxe0", "UCX_NET_DEVICES=^rxe1:1", "UCX_NET_DEVICES=mlx5_0:1",
	"UCX_IB_GID_INDEX=1", "UCX_IB_GID_INDEX=5", "UCX_IB_GID_INDEX=5 UCX_NET_DEVICES=rxe0:1",
	"UCX_TLS=tcp UCX_NET_DEVICES=rxe0:1", "UCX_TLS=rc UCX_NET_DEVICES=eth0",
}

// runUCX sends 512 KiB from n1 to n2, and returns the way that it took in the words of ucx_outcome.
func runUCX(t *testing.T, l *lab.Lab, port int, settings string) (outcome string, client harness.Result) {
	t.Helper()
	const sent = "cat /sys/class/infiniband/*/ports/1/hw_counters/sent_pkts | paste -sd+"
	const fewestPackets = 8 * 65536 / 4096
	command := fmt.Sprintf("%s ucx_perftest -p %d", ucxInLab+settings, port)
	server := l.Node(2).Start(t, command)
	l.Node(2).WaitListening(t, port)
	defer server.Kill(t)
	client = l.Node(1).Run(t, fmt.Sprintf("before=$(%s); %s n2 -t tag_bw -s 65536 -n 8 -w 1 >&2 && echo $(($(%[1]s) - (before)))", sent, command))
	switch packets, err := strconv.Atoi(strings.TrimSpace(client.Stdout)); {
	case err != nil:
		return "dies", client
	case packets >= fewestPackets:
		return "rdma", client
	}
	return "tcp", client
}

func testUCXDoesWhatEnvPredicts(t *testing.T, l *lab.Lab) {
	snapshot := filepath.Join(l.Dir, "for-ucx.json")
	about := l.Node(1).MustRun(t, "fabricprobe node --save "+snapshot+" >/dev/null || true; ucx_info -v")
	version := regexp.MustCompile(`\b1\.\d+\.\d+`).FindString(about)
	for i, settings := range ucxSettings {
		report := harness.Run(t, "env", "--json", "--from", snapshot, "--ucx-version", version,
			"--launch", ucxInLab+settings+" srun -N2 ./app").Report(t)
		predicted := report.Env[0].UCXOutcome
		outcome, client := runUCX(t, l, 13400+i, settings)
		t.Logf("UCX %s with %-45s %-5s env says %s, %s", version, settings, outcome, predicted, report.Verdict)
		if outcome != predicted || (outcome == "dies") != (report.Verdict == probe.VerdictFail) ||
			outcome == "tcp" && report.Verdict != probe.VerdictWarn {
			t.Errorf("%s: %+v\n%s", settings, report.Findings, client)
		}
	}
}

func testUCXWorksWithPairsSettings(t *testing.T, l *lab.Lab) {
	const swap = "rdma dev set rxe0 name spare; rdma dev set rxe1 name rxe0; rdma dev set spare name rxe1"
	const token = "FABRICPROBE_TOKEN=a-secret-that-is-long-enough-to-be-taken "
	l.Node(2).MustRun(t, swap)
	defer l.Node(2).MustRun(t, swap)
	l.Node(2).Start(t, token+"exec fabricprobe serve --once").WaitOutput(t, "fabricprobe pair")
	settings := "UCX_IB_ROCE_LOCAL_SUBNET=n"
	for _, v := range l.Node(1).Run(t, token+"fabricprobe pair n2 --test reach --json").Report(t).Settings[0].Variables {
		settings += " " + v.Name + "=" + v.Value
	}
	if outcome, client := runUCX(t, l, 13399, settings); outcome != "rdma" {
		t.Errorf("with %s: %v", settings, client)
	}
}
