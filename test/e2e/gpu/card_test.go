//go:build gpu

package gpu_test

import (
	"embed"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"fabricprobe/probe"
	"fabricprobe/test/harness"
	"fabricprobe/test/simdev"
)

// These tests load a real GPU, and run one at a time. They need nvidia-smi and a C compiler, but not Go.

//go:embed testdata/plain
var plainSources embed.FS

// freeCard returns the address of a real GPU that nothing is using.
func freeCard(t *testing.T) string {
	t.Helper()
	for _, gpu := range report(t, nil, "node").Node.GPUs {
		if gpu.GPUState != nil && len(gpu.PIDs) == 0 && (gpu.MIG == nil || !*gpu.MIG) {
			return gpu.PCI
		}
	}
	t.Fatal("this machine has no free NVIDIA GPU")
	return ""
}

func timed(t *testing.T, limit time.Duration, args ...string) *probe.Report {
	t.Helper()
	start := time.Now()
	result := fabricprobe(t, nil, append(args, "--json")...)
	took := time.Since(start)
	if t.Logf("%s took %.2f s; the target is %v", args[0], took.Seconds(), limit); took > limit {
		t.Error("that is too slow")
	}
	return parse(t, result)
}

func TestCardNodeIsQuickAndRaisesNoAlarm(t *testing.T) {
	freeCard(t)
	got := timed(t, time.Second, "node")
	t.Log("\n" + fabricprobe(t, nil, "node").Stdout)
	expectFaults(t, got)
	for _, u := range got.Unchecked {
		if strings.HasPrefix(u.Rule, "gpu.") && u.Rule != "gpu.xid" { // That takes the kernel log, and so root.
			t.Errorf("NVML left a rule unchecked: %+v", u)
		}
	}
}

// The host's speed wanders, so each run is held against the plain loop's next to it, and the two take turns to go first.
func TestCardCopiesAsFastAsAPlainLoop(t *testing.T) {
	const target, pairs = 0.98, 9
	card := freeCard(t)
	plain, err := simdev.Compile(plainSources, "testdata/plain", "-ldl")
	if err != nil {
		t.Fatal(err)
	}
	loop := harness.Command{Path: plain, Args: []string{card}}
	var ours, theirs [2]float64
	runs := []func(){
		func() {
			got := timed(t, 5*time.Second, "gpu", "--gpu", card)
			expectFaults(t, got)
			copies := got.HostCopies[0]
			if ours = [2]float64{copies.ToGPUGbps / 8, copies.FromGPUGbps / 8}; copies.CPUs != "" {
				loop = harness.Command{Path: "taskset", Args: []string{"-c", copies.CPUs, plain, card}}
			}
		},
		func() {
			result := loop.Run(t)
			if _, err := fmt.Sscan(result.Stdout, &theirs[0], &theirs[1]); err != nil {
				t.Fatal(result)
			}
		},
	}
	var ratios [2][]float64
	for pair := range pairs {
		runs[pair%2]()
		runs[1-pair%2]()
		t.Logf("GB/s to and from the GPU: fabricprobe %.2f, plain loop %.2f", ours, theirs)
		for way := range ratios {
			ratios[way] = append(ratios[way], ours[way]/theirs[way])
		}
	}
	for way, name := range []string{"to the GPU", "from the GPU"} {
		slices.Sort(ratios[way])
		median := ratios[way][pairs/2]
		t.Logf("%s: the median ratio is %.3f, of %.3f to %.3f; the target is %.2f", name, median, ratios[way][0], ratios[way][pairs-1], target)
		if median < target || median > 1.1 {
			t.Error("the two disagree")
		}
	}
}

//go:embed testdata/liar
var liarSources embed.FS

func TestCardGivesTheKnownAnswers(t *testing.T) {
	card := freeCard(t)
	got := timed(t, 5*time.Second, "gpu", "--gpu", card)
	t.Logf("%+v", got.Compute)
	if expectFaults(t, got); got.Compute[0].Status != probe.CopyOK || got.Compute[0].MemoryGbps == 0 {
		t.Error(words(got))
	}

	// The liar stands between the product and the driver, and changes one bit of what a kernel wrote. The card does nothing wrong.
	liar, err := simdev.Compile(liarSources, "testdata/liar", "-shared", "-fPIC", "-ldl")
	if err != nil {
		t.Fatal(err)
	}
	for _, kernel := range []string{"scalar", "tensor", "fill"} {
		got := report(t, []string{"LD_PRELOAD=" + liar, "LIAR_KERNEL=" + kernel}, "gpu", "--gpu", card)
		if expectFaults(t, got, "gpu.wrong-result "+card); !t.Failed() {
			t.Log(kernel, got.Findings[0].Evidence)
		}
	}
}

func TestCardInUseIsLeftAlone(t *testing.T) {
	card := freeCard(t)
	// The stuck registration keeps a CUDA context open on the card.
	holder := simdev.NewFabric(t).Command(simulatedNICs(simdev.Hang{Verb: "ibv_reg_dmabuf_mr"}, simdev.Hang{Verb: "ibv_reg_mr"}),
		harness.Binary(t), "gpu", "--gpu", card, "--fabric", "mlx5_0")
	if err := holder.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		_ = holder.Process.Signal(syscall.SIGTERM)
		_ = holder.Wait()
		awaitUse(t, card, false)
	}()
	time.Sleep(4 * time.Second) // Its copies come first, in another process.
	awaitUse(t, card, true)
	got := report(t, nil, "gpu", "--gpu", card)
	if mustContain(t, words(got), "is in use by process"); got.HostCopies[0].Status != probe.CopySkipped {
		t.Errorf("%+v", got.HostCopies)
	}
}

func awaitUse(t *testing.T, card string, inUse bool) {
	t.Helper()
	for start := time.Now(); time.Since(start) < 10*time.Second; time.Sleep(100 * time.Millisecond) {
		if slices.ContainsFunc(report(t, nil, "node").Node.GPUs,
			func(gpu probe.PCIDevice) bool { return gpu.PCI == card && len(gpu.PIDs) > 0 }) == inUse {
			return
		}
	}
	t.Fatalf("the card did not come to be in use: %v", inUse)
}

func TestCardPairOnGPUMemory(t *testing.T) {
	card := freeCard(t)
	pairRig{gpu: card, dmaBuf: simdev.DMABuf}.testAll(func(name string, test func(*testing.T)) {
		awaitUse(t, card, false)
		t.Run(name, test)
	})
}

func TestCardRegistersByEitherRoute(t *testing.T) {
	card := freeCard(t)
	for route, fault := range map[string]simdev.Fault{"dma-buf": simdev.NoPeerMemory{}, "peermem": simdev.NoDMABuf{}} {
		got := report(t, simdev.NewFabric(t).Env(simulatedNICs(fault)), "gpu", "--gpu", card, "--fabric", "mlx5_0")
		if t.Logf("simulated NIC: %+v", got.Registrations); len(got.Registrations) != 1 || got.Registrations[0].Route != route {
			t.Errorf("want %s\n%s", route, words(got))
		}
	}
}
