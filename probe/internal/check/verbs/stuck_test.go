package verbscheck

import (
	"testing"

	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/facts"
)

func TestMain(m *testing.M) { checktest.Main(m, "verbs") }

func TestADeviceThatDoesNotAnswerIsNamed(t *testing.T) {
	checktest.Want(t, check.Run(&check.Facts{Node: &facts.Node{}}, Survey))

	node := &facts.Node{Access: facts.Access{StuckCalls: []facts.Stuck{{Device: "mlx5_8", Action: "ibv_open_device did not return"}}}}
	result := check.Run(&check.Facts{Node: node}, Survey)
	checktest.Want(t, result, "fail verbs.stuck mlx5_8")
	checktest.Says(t, result, "ibv_open_device")
}
