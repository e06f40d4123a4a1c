package simdev_test

import (
	"strings"
	"testing"

	"fabricprobe/test/fakegpu"
	"fabricprobe/test/simdev"
)

func TestGPUMemory(t *testing.T) {
	for _, c := range []struct {
		outcome
		faults []simdev.Fault
		memory simdev.Memory
	}{
		{outcome: outcome{args: "gpu", prints: "status 0"}, memory: simdev.StandInDMABuf},
		{outcome: outcome{args: "gpu peermem=1", prints: "status 0"}, memory: simdev.PeerMemory},
		{outcome: outcome{args: "gpu opcode=4 qp_access=4", prints: "status 0"}, memory: simdev.StandInDMABuf},
		{outcome{args: "gpu opcode=4 qp_access=4", prints: "status 0; byte 1500000 is wrong"},
			[]simdev.Fault{simdev.FlipByte{Offset: 1500000}}, simdev.StandInDMABuf},
		{outcome{args: "gpu", prints: "status 0; byte 1500000 is wrong"},
			[]simdev.Fault{simdev.FlipByte{Offset: 1500000}}, simdev.StandInDMABuf},
		{outcome: outcome{args: "gpu send_inline=1", prints: "errno 14 from ibv_post_send", refusal: "not in host memory"},
			memory: simdev.StandInDMABuf},
		{outcome: outcome{args: "gpu offset=8", prints: "errno 22 from ibv_reg_dmabuf_mr", refusal: "page offset"}},
		{outcome: outcome{args: "gpu offset=65536", prints: "errno 22 from ibv_reg_dmabuf_mr", refusal: "leaves the dma-buf"}},
		{outcome: outcome{args: "gpu wrong_fd=1", prints: "errno 22 from ibv_reg_dmabuf_mr", refusal: "no dma-buf"}},
		{outcome: outcome{args: "gpu", prints: "errno 93 from ibv_reg_dmabuf_mr"}, faults: []simdev.Fault{simdev.NoDMABuf{}}},
		{outcome: outcome{args: "gpu peermem=1", prints: "errno 14 from ibv_reg_mr"}, faults: []simdev.Fault{simdev.NoPeerMemory{}}},
	} {
		t.Run(c.args+" gives "+c.prints, func(t *testing.T) {
			t.Parallel()
			fabric, node := simdev.NewFabric(t), roceNode(simdev.Strict, c.faults...)
			node.Memlock = 64 << 20
			command := provokeCommand(t, fabric, node, c.args)
			command.Env = append(command.Env, fakegpu.Install(t,
				fakegpu.Config{GPUs: []fakegpu.GPU{fakegpu.H100("0000:01:00.0")}}).Env()...)
			if got := strings.ReplaceAll(strings.TrimSpace(start(t, command)()), "\n", "; "); got != c.prints {
				t.Errorf("printed %q", got)
			}
			wantReason(t, "refusals", fabric.Refusals(), c.refusal)
			if mrs := fabric.MRs(); mrs[len(mrs)-1].Memory != c.memory {
				t.Errorf("the regions are %+v", mrs)
			}
		})
	}
}
