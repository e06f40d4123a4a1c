package affinity

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
)

const (
	cpuDir  = "sys/devices/system/cpu"
	nodeDir = "sys/devices/system/node"

	// maxFileSize is above the longest list of MaxCPUs CPUs.
	maxFileSize = 64 << 10
)

// Topology is how a machine's online CPUs group into cores, packages and NUMA
// nodes. CPUs carry the kernel's numbers, not hwloc's logical ones.
type Topology struct {
	Online Set `json:"online"`
	// Offline holds the CPUs that are fitted but switched off.
	Offline Set `json:"offline,omitzero"`
	// Isolated holds the CPUs that the scheduler does not balance load over.
	Isolated Set `json:"isolated,omitzero"`
	// Cores holds the SMT siblings of each core, by lowest CPU. A CPU whose
	// siblings could not be read is in none.
	Cores    []Set     `json:"cores,omitempty"`
	Packages []Package `json:"packages,omitempty"`
	Nodes    []Node    `json:"nodes,omitempty"`
}

// Package is a socket. IDs need not be consecutive.
type Package struct {
	ID   int `json:"id"`
	CPUs Set `json:"cpus"`
}

// Node is a NUMA node. IDs need not be consecutive, and a node that is only
// memory (a GPU's, or CXL) has no CPUs.
type Node struct {
	ID   int `json:"id"`
	CPUs Set `json:"cpus"`
}

// ReadTopology reads the CPU topology from a file system that holds sys/, such
// as os.DirFS("/"). Only the list of online CPUs is required: whatever else is
// missing, as in a container or a partial capture, is left out.
func ReadTopology(root fs.FS) (Topology, error) {
	online, err := readSet(root, cpuDir+"/online", ParseList)
	if err != nil {
		return Topology{}, fmt.Errorf("read the online CPUs: %w", err)
	}
	t := Topology{Online: online, Cores: readCores(root, online), Packages: readPackages(root, online), Nodes: readNodes(root, online)}
	if present, err := readSet(root, cpuDir+"/present", ParseList); err == nil {
		t.Offline = present.Minus(online)
	}
	t.Isolated, _ = readSet(root, cpuDir+"/isolated", ParseList)
	return t, nil
}

// WholeCores returns cpus together with their SMT siblings.
func (t Topology) WholeCores(cpus Set) Set {
	whole := cpus
	for _, core := range t.Cores {
		if core.Overlaps(cpus) {
			whole = whole.Union(core)
		}
	}
	return whole
}

// NodesOf returns the IDs of the NUMA nodes that hold any of cpus.
func (t Topology) NodesOf(cpus Set) []int {
	var ids []int
	for _, node := range t.Nodes {
		if node.CPUs.Overlaps(cpus) {
			ids = append(ids, node.ID)
		}
	}
	return ids
}

func readCores(root fs.FS, online Set) []Set {
	var cores []Set
	unplaced := online
	for cpu := range online.All() {
		if !unplaced.Has(cpu) {
			continue
		}
		name := fmt.Sprintf("%s/cpu%d/topology/thread_siblings", cpuDir, cpu)
		siblings, err := readListOrMask(root, name+"_list", name)
		if err != nil || !siblings.Has(cpu) {
			continue
		}
		cores = append(cores, siblings.Intersect(unplaced))
		unplaced = unplaced.Minus(siblings)
	}
	return cores
}

func readPackages(root fs.FS, online Set) []Package {
	members := map[int][]int{}
	for cpu := range online.All() {
		text, err := readFile(root, fmt.Sprintf("%s/cpu%d/topology/physical_package_id", cpuDir, cpu))
		// Firmware that describes no packages leaves the ID at -1.
		if id, parseErr := strconv.Atoi(trimSysfs(text)); err == nil && parseErr == nil && id >= 0 {
			members[id] = append(members[id], cpu)
		}
	}
	return lists.Map(slices.Sorted(maps.Keys(members)), func(id int) Package { return Package{ID: id, CPUs: Of(members[id]...)} })
}

func readNodes(root fs.FS, online Set) []Node {
	entries, err := fs.ReadDir(root, nodeDir)
	if err != nil {
		return nil // a kernel built without NUMA has no such folder
	}
	var nodes []Node
	for _, entry := range entries {
		digits, isNode := strings.CutPrefix(entry.Name(), "node")
		id, err := strconv.Atoi(digits)
		if !isNode || err != nil {
			continue
		}
		dir := nodeDir + "/" + entry.Name()
		// Some kernels keep offline CPUs in the list.
		if cpus, err := readListOrMask(root, dir+"/cpulist", dir+"/cpumap"); err == nil {
			nodes = append(nodes, Node{ID: id, CPUs: cpus.Intersect(online)})
		}
	}
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.ID, b.ID) })
	return nodes
}

func readListOrMask(root fs.FS, list, mask string) (Set, error) {
	set, err := readSet(root, list, ParseList)
	if errors.Is(err, fs.ErrNotExist) {
		return readSet(root, mask, parseMask)
	}
	return set, err
}

func readSet(root fs.FS, name string, parse func(string) (Set, error)) (Set, error) {
	text, err := readFile(root, name)
	if err != nil {
		return Set{}, err
	}
	set, err := parse(text)
	if err != nil {
		return Set{}, fmt.Errorf("%s: %w", name, err)
	}
	return set, nil
}

func readFile(root fs.FS, name string) (string, error) {
	file, err := root.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		return "", fmt.Errorf("%s is longer than %d bytes", name, maxFileSize)
	}
	return string(data), err
}
