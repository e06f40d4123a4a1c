package nodecheck

import (
	"testing"

	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/check/checktest"
	"fabricprobe/probe/internal/facts"
)

func TestMain(m *testing.M) { checktest.Main(m, "node") }

func TestADeviceThatDoesNotAnswerIsNamed(t *testing.T) {
	checktest.Want(t, check.Run(&check.Facts{Node: &facts.Node{}}, Reads))

	node := &facts.Node{Stuck: []facts.Stuck{{Device: "mlx5_8", Action: "reading fw_ver"}}}
	result := check.Run(&check.Facts{Node: node}, Reads)
	checktest.Want(t, result, "fail node.unresponsive mlx5_8")
	checktest.Says(t, result, "reading fw_ver")
}
