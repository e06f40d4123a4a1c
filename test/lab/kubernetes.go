package lab

import (
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/safetext"
	"fabricprobe/test/harness"
)

//go:embed kubernetes.sh
var startKubernetes string

// clusterPatience bounds each wait for a cluster, which takes a minute or two on an idle machine.
const clusterPatience = 10 * time.Minute

// KubernetesOptions are those of guests that can run a cluster. Containers attach BPF programs, so each guest has one CPU.
var KubernetesOptions = Options{Cores: 1, MemoryMiB: 2560}

// Cluster is Kubernetes on a lab's guests.
type Cluster struct {
	// Tools is the folder of KubernetesTools.
	Tools string
	lab   *Lab
}

// StartKubernetes makes a node of each guest, with the image of an OCI archive on it and the resource rdma/rdma_shared_device_a.
// It returns once the API takes pods. Those start as soon as the rest is up.
func (l *Lab) StartKubernetes(tb testing.TB, archive string) *Cluster {
	tb.Helper()
	files := filepath.Join(l.Dir, "kubernetes")
	tools, toolsErr := KubernetesTools()
	plugin, pluginErr := harness.Build("./test/lab/internal/rdmaplugin", []string{"CGO_ENABLED=0", "GOARCH=amd64"}, "-ldflags=-s")
	if err := errors.Join(toolsErr, pluginErr, os.Mkdir(files, 0o755), writeCertificate(files, len(l.Guests))); err != nil {
		tb.Fatal(err)
	}
	if _, err := output("", "cp", plugin, archive, files); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		for _, g := range l.Guests {
			if tb.Failed() {
				tb.Log(g.Name, g.Run(tb, "tail -n 15 /run/kubernetes/*.log /var/log/pods/*/*/* | cut -c -400").Stdout)
			}
		}
	})
	script := fmt.Sprintf("set -e; tools=%s files=%s token=%s\n%s", safetext.Shell(tools), safetext.Shell(files), "t"+rand.Text(), startKubernetes)
	for _, job := range lists.Map(l.Guests, func(g *Guest) *Job { return g.Start(tb, script) }) {
		if result := job.Wait(tb, clusterPatience); result.Status != 0 {
			tb.Fatalf("starting Kubernetes: %v", result)
		}
	}
	return &Cluster{Tools: tools, lab: l}
}

// Run runs a script with kubectl and helm at hand, and returns what it printed.
func (c *Cluster) Run(tb testing.TB, script string) string {
	tb.Helper()
	return c.lab.Node(2).MustRun(tb, "export KUBECONFIG=/run/kubernetes/config PATH="+safetext.Shell(c.Tools)+"/bin:$PATH\n"+script)
}

// Get returns what the API has at a path. It costs a guest far less than kubectl does.
func (c *Cluster) Get(tb testing.TB, path string) string {
	tb.Helper()
	return c.lab.Node(2).MustRun(tb, "curl -K /run/kubernetes/curl --retry 5 --retry-all-errors "+safetext.Shell("https://198.18.0.1"+path))
}

// Await reads the object at a path again and again, until it is as wanted.
func Await[T any](tb testing.TB, c *Cluster, path string, wanted func(T) bool) T {
	tb.Helper()
	for deadline := time.Now().Add(clusterPatience); ; time.Sleep(2 * time.Second) {
		var object T
		text := c.Get(tb, path)
		if err := json.Unmarshal([]byte(text), &object); err != nil {
			tb.Fatalf("%s: %v\n%s", path, err, text)
		}
		if wanted(object) {
			return object
		}
		if time.Now().After(deadline) {
			tb.Fatalf("%s is still %+v\n%s", path, object, c.Run(tb, "kubectl get events"))
		}
	}
}
