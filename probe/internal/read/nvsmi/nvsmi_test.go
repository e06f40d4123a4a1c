package nvsmi

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/test/harness"
)

// query is made up, in the forms of drivers 580 and 440.
const query = `==============NVSMI LOG==============
Driver Version                            : 580.65.06
Attached GPUs                             : 2
GPU 00000000:3B:00.0
    GPU UUID                              : GPU-aa
    GPU Recovery Action                   : Drain and Reset
    Clocks Event Reasons
        SW Power Cap                      : Active
        HW Slowdown                       : Not Active
        SW Thermal Slowdown               : Active
    Clocks Event Reasons Counters
        SW Thermal Slowdown               : 0 us
    ECC Mode
        Pending                           : Enabled
    ECC Errors
        Volatile
            SRAM Uncorrectable Parity     : 1
            DRAM Correctable              : 9
            DRAM Uncorrectable            : 2
        Aggregate
            DRAM Uncorrectable            : 7
            SRAM Threshold Exceeded       : No
    Remapped Rows
        Uncorrectable Error               : 4
        Pending                           : Yes
        Remapping Failure Occurred        : No
GPU 00000000:5E:00.0
    GPU UUID                              : GPU-bb
    Clocks Throttle Reasons
        HW Slowdown                       : Active
            HW Power Brake Slowdown       : Active
`

const links = `GPU 1: NVIDIA B200 (UUID: GPU-bb)
	 Link 0: Tx packets: 77
	 Link 0: Rx Errors: 3
	 Link 0: Effective BER: 15e-255
	 Link 1: Replay Errors: 5
`

func TestAQueryReadsTheSameHoweverItIsPasted(t *testing.T) {
	want := []gpuinfo.GPU{
		{Address: "0000:3b:00.0", UUID: "GPU-aa", Health: gpuinfo.Health{
			ECC: &gpuinfo.ECC{Corrected: 9, Uncorrected: 3, UncorrectedEver: 7}, RemappedRows: new(4), Repairs: []gpuinfo.Repair{gpuinfo.RemapPending},
			Clocks: &gpuinfo.Clocks{Reasons: []gpuinfo.Slowdown{gpuinfo.PowerCap, gpuinfo.SoftwareThermal}}, Recovery: "drain-and-reset",
		}},
		{Index: 1, Address: "0000:5e:00.0", UUID: "GPU-bb", Health: gpuinfo.Health{
			Clocks:     &gpuinfo.Clocks{Reasons: []gpuinfo.Slowdown{gpuinfo.HardwareSlowdown, gpuinfo.PowerBrake}},
			LinkErrors: []gpuinfo.LinkErrors{{BadPackets: 3}, {Link: 1, Replays: 5}},
		}},
	}
	for name, text := range map[string]string{
		"as printed": query, "not indented": strings.ReplaceAll(query, "    ", ""), "on one line": strings.Join(strings.Fields(query), " ") + " \n",
	} {
		got := Parse(text + links)
		if diff := cmp.Diff(want, got.GPUs, cmpopts.IgnoreFields(gpuinfo.Clocks{}, "SlowedFor")); diff != "" || got.Partial || got.Driver.Version != "580.65.06" {
			t.Errorf("%s: %+v\n%s", name, got.Driver, diff)
		}
	}
}

func TestExcerpts(t *testing.T) {
	for text, want := range map[string]gpuinfo.Health{
		"ECC Errors\nVolatile\nSingle Bit\nTotal : 4\nDouble Bit\nDevice Memory : 1\nTotal : 1\nAggregate\nDouble Bit\nTotal : 6\nRetired Pages\nPending Page Blacklist : Yes\n": {
			ECC: &gpuinfo.ECC{Corrected: 4, Uncorrected: 1, UncorrectedEver: 6}, Repairs: []gpuinfo.Repair{gpuinfo.RetirementPending}},
		"GPU 00000000:3B:00.0\nVolatile\nDRAM Uncorrectable : [GPU requires reset]\n":   {Recovery: gpuinfo.RecoverReset},
		"GPU 00000000:3B:00.0\nGPU Reset Status\nReset Required : Yes\n":                {Recovery: gpuinfo.RecoverReset},
		"GPU 00000000:3B:00.0\nVolatile\nDRAM Uncorrectable : N/A\nHW Slowdown : N/A\n": {},
	} {
		if got := Parse(text); len(got.GPUs) != 1 || !got.Partial || !cmp.Equal(want, got.GPUs[0].Health) {
			t.Errorf("%q gives %+v", text, got)
		}
	}
	if got := Parse("We saw ECC Errors: many.\n"); got.Listed {
		t.Errorf("prose gives %+v", got)
	}
}

func TestARealH200(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(harness.Captures(t), "smi-topo", "h200-vm.nvidia-smi-q.txt"))
	if err != nil {
		t.Fatal(err)
	}
	want := gpuinfo.Health{
		ECC: &gpuinfo.ECC{}, RemappedRows: new(0), Recovery: gpuinfo.NoRecovery,
		Clocks: &gpuinfo.Clocks{MHz: 1980, MaxMHz: 1980, Celsius: 38, Watts: 700, DefaultWatts: 700},
	}
	gpu := Parse(string(text)).GPUs[0]
	if diff := cmp.Diff(want, gpu.Health, cmpopts.IgnoreFields(gpuinfo.Clocks{}, "SlowedFor")); diff != "" || gpu.Link.Width != 16 || gpu.Fabric.State != "" {
		t.Errorf("%+v\n%s", gpu, diff)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(query + links)
	f.Fuzz(func(t *testing.T, text string) {
		if got := Parse(text); got.Listed != (len(got.GPUs) > 0) {
			t.Errorf("%+v", got)
		}
	})
}
