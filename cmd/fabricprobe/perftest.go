package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"fabricprobe/probe"
	"fabricprobe/probe/pair"
)

// perftestNames are perftest's long names for flags of ours.
var perftestNames = map[string]string{
	"ib-dev": "device", "ib-port": "port", "qp": "qps", "all": "all-sizes", "post_list": "post-list", "pkey_index": "pkey-index",
}

// perftestFlag is one of perftest's that we have no flag for. Help does not list it.
type perftestFlag struct {
	name, short string
	takesValue  bool
	// instead says what to do. Without it the flag is accepted.
	instead string
}

const (
	ownSetUp    = "leave it out: fabricprobe connects RC QPs itself, as NCCL does, and -x picks the GID"
	picksItself = "leave it out: fabricprobe picks that itself"
)

var perftestFlags = []perftestFlag{
	// translatePerftest gives these their meaning.
	{name: "use_cuda", takesValue: true}, {name: "use_cuda_bus_id", takesValue: true}, {name: "connection", short: "c", takesValue: true},
	{name: "reversed"}, {name: "run_infinitely"},
	// These ask for what is done anyway, or make no difference.
	{name: "report_gbits"}, {name: "CPU-freq", short: "F"}, {name: "noPeak", short: "N"}, {name: "report-both"}, {name: "report-per-port"},
	{name: "perform_warm_up"}, {name: "use_hugepages"}, {name: "use_cuda_dmabuf"}, {name: "use_old_post_send"},
	{name: "dont_xchg_versions"},

	{"rdma_cm", "R", false, ownSetUp},
	{"com_rdma_cm", "z", false, ownSetUp},
	{"tcp-port", "p", true, "name the TCP port in `pair HOST:PORT` and `serve --listen :PORT`, or in `fleet --coordinator :PORT`"},
	{"tos", "T", true, "use --tclass, which takes the same number"},
	{"ipv6", "", false, "give -x the index of the IPv6 GID"},
	{"source_ip", "", true, "give -x the index of that address's GID"},
	{"dualport", "O", false, "leave it out: every port is tested, and all at once too"},
	{"limit_bw", "w", true, "use --min-gbps"},
	{"report-counters", "W", true, "leave it out: the counters that grow are shown with each finding"},
	{"out_json", "", false, "use --json"},
	{"out_json_file", "", true, "use --json -o FILE"},
	{"margin", "f", true, "leave it out: the warm-up comes before the timed part"},
	{"flow_label", "", true, "use --test paths, which tries many"},
	{"inline_size", "I", true, picksItself},
	{"rx-depth", "r", true, picksItself},
	{"outs", "", true, picksItself},
	{"recv_post_list", "", true, picksItself},
	{"disable_pcie_relaxed", "", false, picksItself},
	{"events", "e", false, "leave it out: fabricprobe always polls, as NCCL does"},
	{"use_rocm", "", true, "only NVIDIA GPUs can be tested; --memory host tests the fabric alone"},
}

const useFabric = "fleet tests the fabric ports of every node, and --fabric names them, as in mlx5_0:1"

// onePortFlags are those that pair has and fleet lacks.
var onePortFlags = []perftestFlag{{"ib-dev", "d", true, useFabric}, {"ib-port", "i", true, useFabric}}

func addPerftestFlags(cmd *cobra.Command, list []perftestFlag) {
	flags := cmd.Flags()
	for _, flag := range list {
		if flag.takesValue {
			flags.StringP(flag.name, flag.short, "", "")
		} else {
			flags.BoolP(flag.name, flag.short, false, "")
		}
		cobra.CheckErr(flags.MarkHidden(flag.name))
	}
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(cmp.Or(perftestNames[name], name))
	})
}

// refusePerftestFlags refuses those that would mean something else here.
func refusePerftestFlags(flags *pflag.FlagSet, list []perftestFlag) error {
	for _, flag := range list {
		if flags.Changed(flag.name) && flag.instead != "" {
			return fmt.Errorf("%s is perftest's; %s", flag.spelling(), flag.instead)
		}
	}
	return nil
}

// translatePerftest sets our flags from perftest's.
func (f *testFlags) translatePerftest(flags *pflag.FlagSet) error {
	if err := refusePerftestFlags(flags, perftestFlags); err != nil {
		return err
	}
	value := func(name string) string { return flags.Lookup(name).Value.String() }
	o := &f.options
	if flags.Changed("use_cuda") || flags.Changed("use_cuda_bus_id") {
		o.GPU = cmp.Or(value("use_cuda_bus_id"), value("use_cuda"))
		if o.GPU == "" || flags.Changed("gpu") || f.memory == string(probe.HostMemory) {
			return errors.New("--use_cuda needs a GPU's number, and stands for --gpu with --memory gpu: give it or those")
		}
		f.memory = string(probe.GPUMemory)
	}
	if value("run_infinitely") == "true" { // There -D is the time between lines of output.
		o.Soak, o.Duration, o.Iterations, f.progress = cmp.Or(o.Soak, pair.Forever), 0, 0, true
	}
	if value("reversed") == "true" && f.direction == "auto" && !f.bidirectional {
		f.direction = string(probe.Receive)
		if f.op == string(probe.OpRead) {
			f.direction = string(probe.Send)
		}
	}
	const mostPorts = 255
	switch kind := value("connection"); {
	case kind != "" && !strings.EqualFold(kind, "RC"):
		return fmt.Errorf("--connection is %q, and fabricprobe tests only RC, which NCCL uses", kind)
	case o.Port > mostPorts:
		return fmt.Errorf("--port is %d, and is the NIC's port as in perftest's -i; a TCP port goes in `pair HOST:PORT`", o.Port)
	}
	return nil
}

func (f perftestFlag) spelling() string {
	if f.short != "" {
		return "-" + f.short
	}
	return "--" + f.name
}
