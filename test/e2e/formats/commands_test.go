package formats_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"fabricprobe/test/fakegpu"
	"fabricprobe/test/harness"
	"fabricprobe/test/joblogs"
	"fabricprobe/test/simdev"
)

var addSamples = flag.Bool("add-samples", false, "keep the report of each command that has no sample yet, and each new name")

// producer runs a command so that it fills its part of the report, and returns the JSON.
type producer func(t *testing.T) harness.Result

var producers = map[string]producer{
	"node": func(t *testing.T) harness.Result {
		return run(t, nil, "node", "--json", "--from", archive(t, faultyNode(1)))
	},
	"topo": func(t *testing.T) harness.Result {
		return run(t, nil, "topo", "--json", "--from", archive(t, faultyNode(1)))
	},
	"diff": func(t *testing.T) harness.Result {
		return run(t, nil, "diff", "--json", archive(t, smallNode(1)), archive(t, smallNode(2)), archive(t, faultyNode(3)))
	},
	"env": func(t *testing.T) harness.Result {
		return run(t, nil, "env", "--json", "--from", archive(t, smallNode(1)), "--launch",
			"NCCL_IB_HCA=mlx5_0 NCCL_IB_GID_INDEX=7 mpirun train")
	},
	"traffic": func(t *testing.T) harness.Result {
		node := smallNode(1)
		node.NIC("mlx5_0").Counters["port_xmit_data"] = 0
		const job = `cd "$0"/sys/class/infiniband/mlx5_0/ports/1/counters; echo 1000000000 >new; mv new port_xmit_data`
		root := node.Write(t)
		return run(t, nil, "traffic", "--json", "-o", "-", "--from", root, "--", "sh", "-c", job, root)
	},
	"bind": func(t *testing.T) harness.Result {
		return run(t, nil, "bind", "--json", "--from", filepath.Join(harness.Root(t), "probe/binding/testdata/lost-binding-v1.trace"))
	},
	"gpu": func(t *testing.T) harness.Result {
		driver := fakegpu.Install(t, fakegpu.Config{GPUs: []fakegpu.GPU{fakegpu.H100("0000:13:00.0"), fakegpu.H100("0000:23:00.0")}})
		return run(t, driver.Env(), "gpu", "--json")
	},
	"pair": func(t *testing.T) harness.Result {
		node := simdev.Config{Node: "n1", Devices: []simdev.Device{simdev.RoCEDevice("mlx5_0", "10.0.0.1"),
			simdev.RoCEDevice("mlx5_1", "10.0.0.2")}}
		return run(t, simdev.NewFabric(t).Env(node), "pair", "--json", "--self", "--memory", "host", "-n", "20", "-s", "4096")
	},
	"fleet": produceFleet,
	"why": func(t *testing.T) harness.Result {
		job := joblogs.Job{Ranks: 3, PerNode: 1}
		log := job.Start() + job.Unreached(1, 2) + job.Unreached(2, 0) + job.Each(joblogs.Timeout)
		return harness.Command{Args: []string{"why", "--config", os.DevNull, "--json", "-"}, Stdin: log}.Run(t)
	},
}

// produceFleet runs three ranks on loopback, of which the last has a slow port.
func produceFleet(t *testing.T) harness.Result {
	fabric, args := simdev.NewFabric(t), []string{"fleet", "--json", "--memory", "host", "--coordinator", harness.FreeAddress(t)}
	env := func(rank int, faults ...simdev.Fault) []string {
		node := simdev.Config{Node: fmt.Sprint("n", rank+1), Mode: simdev.Paced, CatchUp: 200 * time.Millisecond, Faults: faults}
		node.Devices = []simdev.Device{simdev.RoCEDevice("mlx5_0", fmt.Sprint("10.0.0.", rank+1))}
		node.Devices[0].Ports[0].Gbps = 10
		return append(fabric.Env(node), "FABRICPROBE_TOKEN=a secret that is long enough to be taken",
			fmt.Sprint("SLURM_PROCID=", rank), "SLURM_STEP_NUM_TASKS=3", "SLURMD_NODENAME="+node.Node,
			"SLURM_STEP_NODELIST=n[1-3]", "SLURM_JOB_ID=7", "SLURM_STEP_ID=0")
	}
	for _, variables := range [][]string{env(1), env(2, simdev.SlowPort{Gbps: 2})} {
		member := exec.CommandContext(t.Context(), harness.Binary(t), args...)
		member.Env = append(os.Environ(), variables...)
		must(t, member.Start())
		t.Cleanup(func() { _ = member.Wait() })
	}
	return run(t, env(0), args...)
}

func TestEveryCommandsReportFitsTheSchemaAndPrints(t *testing.T) {
	t.Parallel()
	for command, produce := range producers {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			result := produce(t)
			if err := validate(t, "report", result.Stdout); err != nil {
				t.Fatalf("%v\n%v", err, result)
			}
			saved := tempFile(t, "report.json", result.Stdout)
			if again := run(t, nil, "report", "--json", saved); again.Stdout != result.Stdout || again.Status != result.Status {
				t.Errorf("report changed it from %v to %v", result, again)
			}
			want(t, run(t, nil, "report", "--format", "html", saved), result.Status, "<!DOCTYPE html>", "</span> "+command)
			promtool(t, run(t, nil, "report", "--format", "prometheus", saved).Stdout)
			if _, err := os.Stat(sample(command)); err != nil && *addSamples {
				must(t, os.WriteFile(sample(command), []byte(result.Stdout), 0o644))
			}
		})
	}
}

func promtool(t *testing.T, metrics string) {
	t.Helper()
	check := harness.Command{Path: "promtool", Args: []string{"check", "metrics"}, Stdin: metrics}.Run(t)
	if check.Status != 0 || !strings.Contains(metrics, "fabricprobe_verdict{") {
		t.Errorf("promtool: %v\n%s", check, metrics)
	}
}

func TestEveryCommandWithAReportIsCovered(t *testing.T) {
	t.Parallel()
	listed := harness.ListedCommands(harness.Run(t, "--help").Stdout)
	if len(listed) < len(producers) {
		t.Fatalf("the help lists only %q", listed)
	}
	for _, command := range listed {
		// These two print the reports of other commands.
		if command == "report" || command == "monitor" || !strings.Contains(harness.Run(t, command, "--help").Stdout, "--format") {
			continue
		}
		if _, err := os.Stat(sample(command)); producers[command] == nil || err != nil && !*addSamples {
			t.Errorf("%s needs an entry in producers, and a sample from -add-samples", command)
		}
	}
}

func TestSnapshotsFitTheSchema(t *testing.T) {
	t.Parallel()
	gpus := fakegpu.Install(t, fakegpu.Config{GPUs: fakegpu.HGX()})
	for name, source := range map[string][]string{
		"live":  nil,
		"sysfs": {"--from", archive(t, faultyNode(1))},
		"lspci": {"--from", tempFile(t, "lspci", faultyNode(1).Hex())},
		"first": {"--from", filepath.Join(harness.Root(t), "probe/node/testdata/snapshot-v1.json")},
	} {
		saved := filepath.Join(t.TempDir(), "snapshot.json")
		result := run(t, gpus.Env(), append([]string{"node", "--json", "--save", saved}, source...)...)
		for kind, document := range map[string]string{"report": result.Stdout, "snapshot": read(t, saved)} {
			if err := validate(t, kind, document); err != nil {
				t.Errorf("%s %s: %v", name, kind, err)
			}
		}
	}
	must(t, validate(t, "snapshot", read(t, filepath.Join(harness.Root(t), "probe/node/testdata/snapshot-v1.json"))))
}

func TestSchemaTakesNewFieldsAndRefusesWrongOnes(t *testing.T) {
	t.Parallel()
	report := read(t, sample("node"))
	for _, c := range []struct {
		old, changed string
		valid        bool
	}{
		{`"schema": 1,`, `"schema": 1, "later": {},`, true},
		{`"severity":`, `"later": [], "severity":`, true},
		{`"schema": 1,`, `"schema": 2,`, false},
		{`"verdict": "fail"`, `"verdict": "bad"`, false},
		{`"summary":`, `"gist":`, false},
		{`"rate_gbps": 400`, `"rate_gbps": "400"`, false},
	} {
		if err := validate(t, "report", strings.Replace(report, c.old, c.changed, 1)); (err == nil) != c.valid ||
			!strings.Contains(report, c.old) {
			t.Errorf("with %s: %v", c.changed, err)
		}
	}
	if validate(t, "snapshot", report) == nil {
		t.Error("a report passes for a snapshot")
	}
}
