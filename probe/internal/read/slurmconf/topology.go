// Package slurmconf reads Slurm's topology.conf.
package slurmconf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"fabricprobe/internal/decode"
	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/fleetrun"
	"fabricprobe/probe/internal/launcher/hostlist"
)

const maxBytes, maxSwitches, maxNames, maxIncludeDepth = 16 << 20, 1 << 14, 1 << 22, 4

// FindTopology returns the path of this node's topology.conf, or "" if it has none.
func FindTopology() string {
	folders := []string{"/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf"}
	if conf := os.Getenv("SLURM_CONF"); conf != "" {
		folders = []string{filepath.Dir(conf)}
	}
	paths := lists.Map(folders, func(folder string) string { return filepath.Join(folder, "topology.conf") })
	path, _ := lists.Find(paths, func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
	return path
}

// entry is one line: a switch with its nodes or switches, or a block, which counts as a leaf.
type entry struct {
	name            string
	nodes, switches []string
}

type topology struct {
	entries []*entry
	byName  map[string]*entry
	// names counts those that were expanded or gathered, which bounds the memory.
	names int
}

// ReadTopology returns the switches in the order of the file.
func ReadTopology(path string) (switches []fleetrun.Switch, err error) {
	t := &topology{byName: map[string]*entry{}}
	if err := t.read(path, 0); err != nil {
		return nil, err
	}
	if len(t.entries) == 0 {
		return nil, fmt.Errorf("%s has no SwitchName or BlockName line, so it is no topology.conf", path)
	}
	for _, e := range t.entries {
		hosts, err := t.below(e, map[*entry]bool{})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		slices.Sort(hosts)
		switches = append(switches, fleetrun.Switch{Name: e.name, Leaf: len(e.switches) == 0, Hosts: slices.Compact(hosts)})
	}
	return switches, nil
}

func (t *topology) read(path string, depth int) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := decode.ReadAll(file, 0, maxBytes)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var fields []string
	for i, line := range strings.Split(string(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		line, continued := strings.CutSuffix(strings.TrimSpace(line), `\`)
		if fields = append(fields, strings.Fields(line)...); continued || len(fields) == 0 {
			continue
		}
		switch included := fields[len(fields)-1]; {
		case !strings.EqualFold(fields[0], "include"):
			err = t.add(fields)
		case depth == maxIncludeDepth:
			err = errors.New("too many files include each other")
		case filepath.IsAbs(included):
			err = t.read(included, depth+1)
		default:
			err = t.read(filepath.Join(filepath.Dir(path), included), depth+1)
		}
		if fields = nil; err != nil {
			return fmt.Errorf("%s, line %d: %w", path, i+1, err)
		}
	}
	return nil
}

func (t *topology) add(fields []string) (err error) {
	e := &entry{}
	for _, field := range fields {
		key, value, isSetting := strings.Cut(field, "=")
		switch value = strings.Trim(value, `"`); {
		case !isSetting:
			return fmt.Errorf("%.40q is not NAME=VALUE", field)
		case strings.EqualFold(key, "SwitchName") || strings.EqualFold(key, "BlockName"):
			e.name = value
		case strings.EqualFold(key, "Nodes"):
			e.nodes, err = hostlist.Expand(value)
		case strings.EqualFold(key, "Switches"):
			e.switches, err = hostlist.Expand(value)
		}
		if err != nil {
			return err
		}
	}
	switch t.names += len(e.nodes) + len(e.switches); {
	case e.name == "":
	case t.byName[e.name] != nil:
		return fmt.Errorf("the switch %.40q is there twice", e.name)
	case len(t.entries) == maxSwitches || t.names > maxNames:
		return errTooLarge
	default:
		t.entries, t.byName[e.name] = append(t.entries, e), e
	}
	return nil
}

var errTooLarge = fmt.Errorf("the limit is %d switches, with %d nodes below them in all", maxSwitches, maxNames)

// below gathers a switch's nodes. Spines may share leaves, so each switch is entered once.
func (t *topology) below(e *entry, entered map[*entry]bool) ([]string, error) {
	if entered[e] {
		return nil, nil
	}
	entered[e] = true
	if t.names += len(e.nodes) + len(e.switches); t.names > maxNames {
		return nil, errTooLarge
	}
	hosts := slices.Clone(e.nodes)
	for _, name := range e.switches {
		if t.byName[name] == nil {
			return nil, fmt.Errorf("the switch %.40q lists %.40q, which has no line", e.name, name)
		}
		more, err := t.below(t.byName[name], entered)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, more...)
	}
	return hosts, nil
}
