package source

import (
	"context"
	"os"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/nic"
)

// LiveFiles is Live from the kernel's files alone. It opens no device, and does not start NVML,
// which may load the driver and takes seconds on a large node.
func LiveFiles(ctx context.Context, pid int) (*facts.Node, error) { return askWorker(ctx, pid) }

// LiveWithoutNVML is LiveFiles with what libibverbs finds, which cannot be asked for another process.
func LiveWithoutNVML(ctx context.Context, pid int) (*facts.Node, error) {
	node, err := LiveFiles(ctx, pid)
	if err == nil && pid == 0 {
		mergeSurvey(node, nic.Survey(ctx), os.Getpid())
	}
	return node, err
}
