package slurmconf_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"fabricprobe/probe/internal/read/slurmconf"
)

func TestTopology(t *testing.T) {
	const tree = "[{s0 true [n1 n2]} {s1 true [n3]} {top false [n1 n2 n3]}]"
	for text, want := range map[string]string{
		"SwitchName=s0 Nodes=n[1-2]\nSwitchName=s1 Nodes=n3 LinkSpeed=400\nSwitchName=top Switches=s[0-1]":                            tree,
		"\ufeff# ours\r\nswitchname=s0 \\\r\n nodes=\"n1,n2\" # rack 1\r\n\r\nInclude more.conf\r\nSWITCHNAME=top Switches=s0,s1\r\n": tree,
		"BlockName=b1 Nodes=n[1-2]\nBlockSizes=2":                   "[{b1 true [n1 n2]}]",
		"SwitchName=a Switches=b Nodes=n1\nSwitchName=b Switches=a": "[{a false [n1]} {b false [n1]}]",
		"ClusterName=x":                "no topology.conf",
		"SwitchName=s0 Nodes=n1\nn2":   "line 2: \"n2\" is not NAME=VALUE",
		"SwitchName=s0 Nodes=n[1-":     "line 1",
		"SwitchName=s0\nSwitchName=s0": "twice",
		"SwitchName=top Switches=s9":   "\"s9\", which has no line",
		"Include topology.conf":        "include each other",
	} {
		dir := t.TempDir()
		for name, content := range map[string]string{"topology.conf": text, "more.conf": "SwitchName=s1 Nodes=n3"} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		t.Setenv("SLURM_CONF", filepath.Join(dir, "slurm.conf"))
		if got := fmt.Sprint(slurmconf.ReadTopology(slurmconf.FindTopology())); !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}
