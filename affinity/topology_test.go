package affinity_test

import (
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"testing"
	"testing/fstest"

	"fabricprobe/affinity"
)

func TestReadTopology(t *testing.T) {
	root := fstest.MapFS{}
	for name, text := range map[string]string{
		"cpu/online": "0-2,4\n", "cpu/present": "0-4\n", "cpu/isolated": "4\n",
		"cpu/cpu0/topology/thread_siblings_list": "0,2\n",
		"cpu/cpu1/topology/thread_siblings":      "0a\n",
		"cpu/cpu0/topology/physical_package_id":  "8\n",
		"cpu/cpu1/topology/physical_package_id":  "0\n",
		"cpu/cpu2/topology/physical_package_id":  "8\n",
		"cpu/cpu4/topology/physical_package_id":  "-1\n",
		"node/node10/cpulist":                    "1,3\n",
		"node/node2/cpumap":                      "15\n",
		"node/node250/cpulist":                   "\n",
		"node/online":                            "2,10,250\n",
	} {
		root["sys/devices/system/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	topology, err := affinity.ReadTopology(root)
	if err != nil {
		t.Fatal(err)
	}
	const want = `{"online":"0-2,4","offline":"3","isolated":"4","cores":["0,2","1"],` +
		`"packages":[{"id":0,"cpus":"1"},{"id":8,"cpus":"0,2"}],` +
		`"nodes":[{"id":2,"cpus":"0,2,4"},{"id":10,"cpus":"1"},{"id":250,"cpus":""}]}`
	if got, err := json.Marshal(topology); err != nil || string(got) != want {
		t.Errorf("got  %s, %v\nwant %s", got, err, want)
	}
	if got := topology.WholeCores(affinity.Of(2, 4)).String(); got != "0,2,4" {
		t.Errorf("the cores of 2 and 4 are %s", got)
	}
	if got := topology.NodesOf(affinity.Of(0, 1)); !slices.Equal(got, []int{2, 10}) {
		t.Errorf("the nodes of 0 and 1 are %v", got)
	}
}

func TestReadTopologyNeedsTheOnlineList(t *testing.T) {
	if _, err := affinity.ReadTopology(fstest.MapFS{}); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
