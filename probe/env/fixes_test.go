package env_test

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"fabricprobe/internal/lists"
	"fabricprobe/probe"
	"fabricprobe/probe/env"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/test/machine"
)

// mistakes are drawn from in any mix. Each is wrong on at least one of the machines.
var mistakes = [][]string{
	{"NCCL_IB_HCA=mlx5_1", "NCCL_IB_HCA=^mlx5_0", "NCCL_IB_HCA=mlx5", "NCCL_IB_HCA==mlx5_0:2", "NCCL_IB_HCA==^mlx5_2"},
	{"NCCL_IB_GID_INDEX=0", "NCCL_IB_GID_INDEX=2", "NCCL_IB_GID_INDEX=7"},
	{"NCCL_CROSS_NIC=1", "NCCL_CROSS_NIC=5"},
	{"NCCL_SOCKET_IFNAME=bond9", "NCCL_SOCKET_IFNAME=^docker0"},
	{"NCCL_IB_DISABLE=1", "NCCL_NET=Socket", "NCCL_NET=RoCE"},
	{"NCCL_NET_GDR_LEVEL=LOC", "NCCL_NET_GDR_LEVEL=node"},
	{"NCCL_IB_TIMEOUT=32", "NCCL_IB_RETRY_CNT=13", "NCCL_ALGO=Rnig", "NCCL_NVLS_ENABLE=true"},
	{"UCX_TLS=rc_verbs,sm", "UCX_TLS=tcp", "UCX_TLS=^ud", "UCX_TLS=rc,cuda_copy", "UCX_TLS=rdma"},
	{"UCX_NET_DEVICES=mlx5_0", "UCX_NET_DEVICES=mlx5_0:1", "UCX_NET_DEVICES=mlx5_0:2", "UCX_NET_DEVICES=eth0"},
	{"UCX_IB_GID_INDEX=0", "UCX_IB_GID_INDEX=7"},
}

var (
	exported = regexp.MustCompile(`^export (\w+)='?([^']*)'?$`)
	removed  = regexp.MustCompile(`^# Remove (\w+) from the launch line`)
)

// applyFix does to the settings what a finding's fix says.
func applyFix(settings map[string]string, fix []string) {
	for _, line := range fix {
		if match := exported.FindStringSubmatch(line); match != nil {
			settings[match[1]] = match[2]
		} else if match := removed.FindStringSubmatch(line); match != nil {
			delete(settings, match[1])
		}
	}
}

func launchWith(settings map[string]string) (line string) {
	for name, value := range settings {
		line += name + "='" + value + "' "
	}
	return line + "srun ./app"
}

func TestAPrintedFixWorks(t *testing.T) {
	rails, _ := machine.RailsReport()
	machines := []*machine.Node{machine.RoCEHGX(1), machine.InfiniBandHGX(1), rails}
	for _, node := range machines {
		node.NICs[len(node.NICs)-2].Gateway = "192.168.0.254" // whose interface the fix for sockets names
	}
	from := sources(t, machines...)
	for seed := range uint64(45) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random, settings := rand.New(rand.NewPCG(seed, 1)), map[string]string{}
			pool := [][][]string{mistakes, mistakes[:7], mistakes[7:]}[seed/3%3]
			for range 1 + random.IntN(3) {
				choices := pool[random.IntN(len(pool))]
				name, value, _ := strings.Cut(choices[random.IntN(len(choices))], "=")
				settings[name] = value
			}
			fixUntilClean(t, from[seed%3], settings)
		})
	}
}

// fixUntilClean applies one fix at a time, since one fault can hide the next. None may come back.
func fixUntilClean(t *testing.T, from string, settings map[string]string) {
	var fixed []string
	for {
		report := check(t, env.Options{From: []string{from}, Launch: launchWith(settings)})
		fault, found := lists.Find(report.Findings, func(f probe.Finding) bool { return f.Severity != probe.Info })
		if !found {
			usesNCCL := !strings.Contains(text(report), "no sign of NCCL")
			for _, port := range report.Env[0].Ports {
				if port.Fabric && (usesNCCL && port.NCCL == nil || !usesNCCL && port.UCX == nil) {
					t.Errorf("%s is lost with %v, after %q", port.Device, settings, fixed)
				}
			}
			return
		}
		if slices.ContainsFunc(report.Findings, checktest.Drastic) {
			t.Errorf("a setting is blamed on the node:\n%s", text(report))
		}
		if slices.Contains(fixed, fault.Summary) {
			t.Fatalf("the fix does not work, with %v:\n%s", settings, text(report))
		}
		fixed = append(fixed, fault.Summary)
		applyFix(settings, fault.Fix)
	}
}
