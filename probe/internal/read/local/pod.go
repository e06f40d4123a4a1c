package local

import (
	"cmp"
	"io/fs"
	"os"
	"strings"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/launcher"
)

const (
	// podVariable is set in every container of Kubernetes. Set to nothing, it says that this is no pod.
	podVariable = "KUBERNETES_SERVICE_HOST"
	// The kubelet starts a pod's /etc/hosts with one of these. They outlast ssh and sudo, which drop the variables.
	ownNetworkMark  = "# Kubernetes-managed hosts file.\n"
	hostNetworkMark = "# Kubernetes-managed hosts file (host network).\n"
	// firstPIDNamespace is the kernel's fixed number for the host's.
	firstPIDNamespace = "pid:[4026531836]"
)

// Name returns this machine's name: in a pod the node's, if it is known, and else the host name.
func Name() string {
	name, _ := os.Hostname()
	if pod := identifyPod(os.DirFS("/"), os.LookupEnv, name); pod.Schedules() {
		return cmp.Or(pod.Node, name)
	}
	return name
}

// Pod returns the pod that this process runs in, or nil.
func Pod() *facts.Pod {
	name, _ := os.Hostname()
	pod := identifyPod(os.DirFS("/"), os.LookupEnv, name)
	if pod == nil {
		return nil
	}
	files, _ := Files().(layers)
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	pod.HostFiles, pod.OwnProcesses = files.sys, namespace != firstPIDNamespace
	return pod
}

func identifyPod(root fs.FS, lookup func(string) (string, bool), hostname string) *facts.Pod {
	getenv := func(name string) string {
		value, _ := lookup(name)
		return value
	}
	hosts, _ := fs.ReadFile(root, "etc/hosts")
	ownNetwork, hostNetwork := strings.HasPrefix(string(hosts), ownNetworkMark), strings.HasPrefix(string(hosts), hostNetworkMark)
	if value, set := lookup(podVariable); value == "" && (set || !ownNetwork && !hostNetwork) {
		return nil
	}
	namespace, _ := fs.ReadFile(root, "var/run/secrets/kubernetes.io/serviceaccount/namespace")
	pod := &facts.Pod{
		Name: getenv("POD_NAME"), Namespace: cmp.Or(getenv("POD_NAMESPACE"), strings.TrimSpace(string(namespace))),
		Node: getenv(launcher.NodeVariable), OwnNetwork: ownNetwork,
		UnderSlurm: getenv(launcher.Slurm.Job) != "" || getenv(launcher.Slurm.Node) != "",
	}
	// The host name is the node's on its network, and else the pod's. An Indexed Job gives its pods another.
	if hostNetwork {
		pod.Node = cmp.Or(pod.Node, hostname)
	} else if ownNetwork && getenv(launcher.IndexedJob.Rank) == "" {
		pod.Name = cmp.Or(pod.Name, hostname)
	}
	return pod
}
