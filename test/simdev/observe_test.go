package simdev_test

import (
	"debug/elf"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"fabricprobe/test/simdev"
)

func TestRegistrationsAndConnectionsAreRecorded(t *testing.T) {
	fabric := simdev.NewFabric(t)
	provoke(t, fabric, roceNode(simdev.Strict), "write far.dirty=1 near.mr_access=0x100005 gid=5 sl=3 tclass=106 timeout=17 mtu=4")
	near, far := simdev.Place{Node: "n1", Device: "near"}, simdev.Place{Node: "n1", Device: "far"}
	wantMRs := []simdev.MR{
		{Place: near, Length: 1 << 17, Access: simdev.LocalWrite | simdev.RemoteRead | simdev.RelaxedOrdering, Zeroed: true},
		{Place: far, Length: 1 << 17, Access: simdev.LocalWrite | simdev.RemoteWrite},
	}
	if got := fabric.MRs(); !slices.Equal(got, wantMRs) {
		t.Errorf("MRs: %+v, want %+v", got, wantMRs)
	}
	sender := simdev.QP{
		Place: near, State: "RTS", Port: 1, Access: simdev.RemoteWrite, MTU: 2048, SL: 3, TrafficClass: 106, HopLimit: 64,
		GIDIndex: 5, Timeout: 17, Retries: 7, SendDepth: 8, MaxInline: 64, Writes: 1,
	}
	receiver := sender
	receiver.Place, receiver.Serial, receiver.Writes = far, 1, 0
	if got, want := fabric.QPs(), []simdev.QP{sender, receiver}; !slices.Equal(got, want) {
		t.Errorf("QPs: %+v, want %+v", got, want)
	}
	if got := fabric.Abandoned("n1"); got != (simdev.Counts{}) {
		t.Errorf("abandoned %+v, want nothing", got)
	}
}

func TestInstantModeCountsWritesAndMovesNothing(t *testing.T) {
	fabric := simdev.NewFabric(t)
	if got := provoke(t, fabric, roceNode(simdev.Instant), "write"); got != "differs at 0" {
		t.Errorf("printed %q, want a completion and an untouched target", got)
	}
	provoke(t, fabric, roceNode(simdev.Instant), "fill-send-queue")
	if qps := fabric.QPs(); len(qps) != 4 || qps[0].Writes != 1 || qps[2].Writes != 100 {
		t.Errorf("QPs: %+v, want 1 and 100 writes from the near ends", qps)
	}
}

func TestAKilledProcessHoldsNothing(t *testing.T) {
	fabric := simdev.NewFabric(t)
	command := provokeCommand(t, fabric, roceNode(simdev.Strict), "hold")
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	held := simdev.Counts{Contexts: 2, PDs: 2, MRs: 2, CQs: 2, QPs: 2}
	eventually(t, "both ends", func() bool { return fabric.Live("n1") == held })
	if got := fabric.Live("n2"); got != (simdev.Counts{}) {
		t.Errorf("another node holds %+v", got)
	}
	_ = command.Process.Kill()
	_ = command.Wait()
	if live, abandoned := fabric.Live("n1"), fabric.Abandoned("n1"); live != (simdev.Counts{}) || abandoned != held {
		t.Errorf("live %+v and abandoned %+v, want nothing and %+v", live, abandoned, held)
	}
}

func TestTheGIDTableMayBeSparse(t *testing.T) {
	node := roceNode(simdev.Strict)
	node.Devices[0].Ports[0].GIDs = []simdev.GID{
		{Index: 4, Type: simdev.RoCEv1, Addr: netip.MustParseAddr("fe80::aa")},
		{Index: 70, Type: simdev.RoCEv2, Addr: netip.MustParseAddr("10.0.0.17")},
	}
	outcome{args: "gids", prints: "4:1:aa 70:2:11 empty 61"}.check(t, node)
}

func TestLoadingTheLibraryTouchesNothing(t *testing.T) {
	command := simdev.NewFabric(t).Command(roceNode(simdev.Strict), "cat", "/proc/self/maps")
	maps := start(t, command)()
	if !strings.Contains(maps, "/simdev\n") || strings.Contains(maps, "/state\n") {
		t.Errorf("want the library mapped and the fabric not:\n%s", maps)
	}
}

func TestTheOldLibraryReplacesTheRealOneAndLacksOptionalVerbs(t *testing.T) {
	env := simdev.NewFabric(t).Env(simdev.Config{Node: "n1", OldLibrary: true})
	file, err := os.Open(strings.TrimPrefix(env[0], "LD_PRELOAD="))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	library, err := elf.NewFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if soname, _ := library.DynString(elf.DT_SONAME); !slices.Equal(soname, []string{"libibverbs.so.1"}) {
		t.Errorf("soname: %q", soname)
	}
	symbols, _ := library.DynamicSymbols()
	for name, want := range map[string]bool{
		"ibv_reg_mr": true, "ibv_query_gid": true, "ibv_query_port": true,
		"ibv_reg_mr_iova2": false, "ibv_reg_dmabuf_mr": false, "_ibv_query_gid_ex": false, "_ibv_query_gid_table": false,
	} {
		if got := slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == name }); got != want {
			t.Errorf("has %s: %t, want %t", name, got, want)
		}
	}
}
