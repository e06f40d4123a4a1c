package render_test

import (
	"strings"
	"testing"
	"time"

	"fabricprobe/probe"
)

// series returns the lines of one metric, without its name and the command label.
func series(t *testing.T, report *probe.Report, name string) (lines []string) {
	t.Helper()
	for line := range strings.Lines(write(t, report, "prometheus")) {
		if rest, ok := strings.CutPrefix(line, "fabricprobe_"+name+`{command="`+report.Command+`",`); ok {
			lines = append(lines, strings.NewReplacer(`"`, "", "}", "", "\n", "").Replace(rest))
		}
	}
	return lines
}

func TestMetrics(t *testing.T) {
	mixed := mixedReport()
	mixed.Time, mixed.Findings = time.Unix(1234567, 0), append(mixed.Findings, mixed.Findings[0])
	rail := railLink(0, probe.LinkSlow, 80)
	rail.Latency = []probe.Latency{{Memory: probe.HostMemory, Size: 2, MinUs: 1, P50Us: 2, P99Us: 4, P999Us: 8, MaxUs: 500}}
	pair := &probe.Report{Command: "pair", Fabric: probe.Fabric{Links: []probe.Link{rail, crossLink(0, 1, probe.LinkUnreachable)}}}
	const link = "host=a,device=mlx5_0,port=1,remote_host=b,remote_device=mlx5_0,remote_port=1"
	const latency = link + ",memory=host,size=2,statistic="
	for _, c := range []struct {
		report *probe.Report
		name   string
		want   []string
	}{
		{mixed, "verdict", []string{
			"host=n1,verdict=fail 1", "host=n1,verdict=warn 0", "host=n1,verdict=incomplete 0", "host=n1,verdict=pass 0",
		}},
		{mixed, "findings", []string{"host=n1,severity=fail 1", "host=n1,severity=warn 2", "host=n1,severity=info 1"}},
		{mixed, "finding", []string{
			"host=n1,rule=rdma.port-down,severity=fail,subject=mlx5_0:1 1", "host=n1,rule=rdma.port-down,severity=fail,subject=mlx5_1:1 1",
			"host=n2,rule=pcie.link-degraded,severity=warn,subject=0000:13:00.0 2", "host=n1,rule=gpu.far-nic,severity=info,subject= 1",
		}},
		{mixed, "rule_unchecked", []string{
			"host=n1,rule=pcie.ats-off 1", "host=n1,rule=pcie.acs-redirect 1", "host=n2,rule=pcie.ats-off 1",
		}},
		{mixed, "ignored_findings", []string{"host=n1 1"}},
		{mixed, "report_timestamp_seconds", []string{"host=n1 1.234567e+06"}},
		{pair, "report_timestamp_seconds", nil},
		{pair, "link_ok", []string{link + " 0"}},
		{doubtfulRails(), "link_ok", []string{link + " 1", strings.ReplaceAll(link, "mlx5_0", "mlx5_1") + " 0"}},
		{pair, "link_reachable", []string{link + " 1", strings.Replace(link, "remote_device=mlx5_0", "remote_device=mlx5_1", 1) + " 0"}},
		{pair, "link_ceiling_bytes_per_second", []string{link + ",memory=host 5e+10"}},
		{pair, "link_bandwidth_bytes_per_second", []string{link + ",memory=host,direction=send,size=1048576,qps=1,all_rails=false 1e+10"}},
		{pair, "link_latency_seconds", []string{
			latency + "min 1e-06", latency + "p50 2e-06", latency + "p99 4e-06", latency + "p999 8e-06", latency + "max 0.0005",
		}},
		{sample(t, "node"), "port_active", []string{
			"host=n1,device=mlx5_0,port=1,fabric=true 1", "host=n1,device=mlx5_1,port=1,fabric=true 0",
		}},
		{sample(t, "node"), "port_rate_bytes_per_second", []string{"host=n1,device=mlx5_0,port=1,fabric=true 5e+10"}},
		{sample(t, "node"), "gpus", []string{"host=n1 2"}},
		{sample(t, "bind"), "bind_ranks", []string{"host=n1,bound=true 1", "host=n1,bound=false 1"}},
		{fleetReport(3), "fleet_nodes", []string{
			"host=,status=ok 1", "host=,status=bad 1", "host=,status=suspect 0", "host=,status=untested 0", "host=,status=missing 1",
		}},
		{fleetReport(3), "fleet_port_bandwidth_bytes_per_second", []string{
			"host=n0,device=mlx5_0,port=1,rail=0 5e+10", "host=n0,device=mlx5_1,port=1,rail=1 5e+10",
			"host=n1,device=mlx5_0,port=1,rail=0 5e+10", "host=n1,device=mlx5_1,port=1,rail=1 1e+10",
		}},
	} {
		equal(t, c.name, series(t, c.report, c.name), c.want)
	}
}
