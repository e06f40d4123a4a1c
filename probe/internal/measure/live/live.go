// Package live reads the running machine: its files, and what libibverbs and NVML say, each in a worker.
package live

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/measure/gpuwork"
	"fabricprobe/probe/internal/measure/nic"
	"fabricprobe/probe/internal/read/source"
	"fabricprobe/probe/internal/remote/wire"
	"fabricprobe/probe/internal/remote/worker"
)

// The running machine is read in a worker. A thread that is blocked in a driver cannot be killed,
// and whoever waits for its process, such as a job prolog, would wait with it.
const readWorker worker.Kind = "fabricprobe-sys"

// maxLiveRead bounds a read of the running machine when the caller sets no deadline.
const maxLiveRead = 45 * time.Second

type liveRequest struct {
	CallerPID int           `json:"caller_pid"`
	JobPID    int           `json:"job_pid"`
	Within    time.Duration `json:"within"`
}

var readMachine = wire.Op[liveRequest, *facts.Node]{Name: "read", Limit: maxLiveRead + source.MaxFileWait}

func init() {
	readWorker.Main(func() wire.Handlers {
		handlers := wire.Handlers{}
		wire.Ping.Answer(handlers, func(context.Context, wire.Nothing) (wire.Pong, error) { return wire.Pong{}, nil })
		readMachine.Answer(handlers, func(ctx context.Context, request liveRequest) (*facts.Node, error) {
			ctx, cancel := context.WithTimeout(ctx, request.Within)
			defer cancel()
			return source.ReadRunning(ctx, request.CallerPID, request.JobPID)
		})
		return handlers
	})
}

// Open reads a source, or the running machine if name is empty.
func Open(ctx context.Context, name string) (*facts.Node, error) {
	if name == "" {
		return Read(ctx, 0)
	}
	return source.Load(ctx, name)
}

// Read reads the running machine, and asks libibverbs and NVML what they find. With a pid other than 0,
// it instead reads devices, GIDs, addresses, libraries and limits as that process sees them.
func Read(ctx context.Context, pid int) (*facts.Node, error) {
	if pid != 0 {
		return readWithGPUs(ctx, pid)
	}
	return ReadWith(ctx, nic.Survey)
}

// ReadWith is Read for a caller that has its own account of libibverbs. It calls survey while the
// files are being read.
func ReadWith(ctx context.Context, survey func(context.Context) facts.VerbsInventory) (*facts.Node, error) {
	surveyed := make(chan facts.VerbsInventory, 1)
	go func() { surveyed <- survey(ctx) }()
	node, err := readWithGPUs(ctx, 0)
	inventory := <-surveyed
	if err != nil {
		return nil, err
	}
	return withSurvey(node, inventory, os.Getpid()), nil
}

func readWithGPUs(ctx context.Context, jobPID int) (*facts.Node, error) {
	surveyed := make(chan gpuwork.Inventory, 1)
	go func() { surveyed <- gpuwork.Survey(ctx) }()
	node, err := ReadFiles(ctx, jobPID)
	gpus := <-surveyed
	if err == nil {
		gpus.AddTo(node)
	}
	return node, err
}

// ReadFiles is Read from the kernel's files alone. It opens no device, and does not start NVML,
// which may load the driver and takes seconds on a large node.
func ReadFiles(ctx context.Context, jobPID int) (*facts.Node, error) {
	request := liveRequest{CallerPID: os.Getpid(), JobPID: jobPID, Within: maxLiveRead}
	if deadline, ok := ctx.Deadline(); ok {
		// The rest is for handing in what was read.
		request.Within = min(maxLiveRead, time.Until(deadline)*4/5)
	}
	process, err := readWorker.Start(wire.DefaultStallLimit)
	if err != nil {
		return nil, err
	}
	defer process.Kill()
	node, err := readMachine.Ask(ctx, process, request)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, fmt.Errorf("reading this machine: %w", context.Cause(ctx))
	case err != nil:
		return nil, err
	case node == nil:
		return nil, errors.New("reading this machine: the worker sent nothing")
	}
	return node.From(facts.OnThisMachine("the kernel"), facts.AllParts), nil
}

// ReadWithoutNVML is ReadFiles with what libibverbs finds, which cannot be asked for another process.
func ReadWithoutNVML(ctx context.Context, pid int) (*facts.Node, error) {
	node, err := ReadFiles(ctx, pid)
	if err == nil && pid == 0 {
		node = withSurvey(node, nic.Survey(ctx), os.Getpid())
	}
	return node, err
}
