package source

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/atomicfile"
	"fabricprobe/internal/decode"
	"fabricprobe/internal/formats"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/kernlog"
	"fabricprobe/probe/internal/facts/rdma"
)

// SnapshotVersion changes only when a field changes its meaning. New fields do not change it.
const SnapshotVersion = 1

type snapshot struct {
	Version int `json:"fabricprobe_snapshot"`
	facts.Node
}

var (
	_ = addFormat(nodeFormat{Format: formats.Snapshot, provides: facts.AllParts, parse: parseSnapshot})
	// A tool such as jq may have moved the mark that a snapshot starts with.
	_ = addFormat(nodeFormat{
		Format: formats.Format{Name: "JSON", Stage: formats.Unmarked, Matches: isJSON}, provides: facts.AllParts, parse: parseSnapshot,
	})
	isJSON = formats.StartsWith("{")
)

// EncodeSnapshot returns the facts in the form that is stored, and sent to peers.
func EncodeSnapshot(node *facts.Node) ([]byte, error) {
	data, err := json.MarshalIndent(snapshot{Version: SnapshotVersion, Node: *node}, "", " ")
	if err != nil {
		return nil, fmt.Errorf("encode the snapshot: %w", err)
	}
	return append(data, '\n'), nil
}

// Save writes a snapshot whole or not at all, and never through a symbolic link.
func Save(path string, node *facts.Node) error {
	data, err := EncodeSnapshot(node)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, data)
}

// DecodeSnapshot is the inverse of EncodeSnapshot, for what a peer sent.
func DecodeSnapshot(data []byte) (*facts.Node, error) {
	node, err := decodeSnapshot(data)
	if err != nil {
		return nil, err
	}
	return node.From(facts.Source{Name: node.Name, Format: formats.Snapshot.Name}, facts.AllParts), nil
}

func parseSnapshot(_ context.Context, file formats.File) (*facts.Node, error) {
	return decodeSnapshot(bytes.TrimSpace(file.Text))
}

// decodeSnapshot trusts nothing in the data.
func decodeSnapshot(data []byte) (*facts.Node, error) {
	if err := decode.CheckJSON(data); err != nil {
		return nil, err
	}
	var stored snapshot
	err := json.Unmarshal(data, &stored)
	if err != nil || stored.Version != SnapshotVersion {
		return nil, explainSnapshot(data, err)
	}
	if err := checkLimits(&stored.Node); err != nil {
		return nil, fmt.Errorf("the snapshot %w", err)
	}
	if n := &stored.Node; len(n.PCI.Functions)+len(n.RDMA)+len(n.PCIUnread)+len(n.RDMAUnread) == 0 && !n.Has(facts.PartHost) {
		return nil, errors.New("the snapshot holds no facts of a node")
	}
	return &stored.Node, nil
}

// explainSnapshot reads the head alone, so that a later format is not reported as a type error.
func explainSnapshot(data []byte, cause error) error {
	var head struct {
		Version int `json:"fabricprobe_snapshot"`
	}
	switch err := json.Unmarshal(data, &head); {
	case err != nil:
		return fmt.Errorf("this JSON is damaged or cut short: %w", err)
	case head.Version > SnapshotVersion:
		return fmt.Errorf("the snapshot has version %d and this build reads up to %d: use a newer fabricprobe",
			head.Version, SnapshotVersion)
	case head.Version == SnapshotVersion:
		return fmt.Errorf("the snapshot is damaged: %w", cause)
	}
	return errors.New("this JSON is not a snapshot; one is written by `fabricprobe node --save FILE`")
}

func checkLimits(node *facts.Node) error {
	if len(node.PCI.Functions) > pcie.MaxFunctions {
		return fmt.Errorf("has more than the limit of %d PCI functions", pcie.MaxFunctions)
	}
	gpus := node.NVIDIA.GPUs
	if len(gpus) > facts.MaxGPUs || slices.ContainsFunc(gpus, func(gpu gpuinfo.GPU) bool { return len(gpu.NVLinks) > facts.MaxNVLinks }) {
		return fmt.Errorf("has more than the limit of %d GPUs, or of %d NVLinks on one", facts.MaxGPUs, facts.MaxNVLinks)
	}
	if len(node.KernelLog.Events) > kernlog.MaxEvents {
		return fmt.Errorf("has more than the limit of %d kernel events", kernlog.MaxEvents)
	}
	ports := 0
	for _, device := range node.RDMA {
		ports += max(len(device.Ports), 1)
	}
	if ports > rdma.MaxDevices {
		return fmt.Errorf("has more than the limit of %d RDMA ports", rdma.MaxDevices)
	}
	if network := node.Network; max(len(network.Netdevs), len(network.Routes), len(network.Rules)) > rdma.MaxNetworkEntries {
		return fmt.Errorf("has more than the limit of %d interfaces, routes or routing rules", rdma.MaxNetworkEntries)
	}
	return nil
}
