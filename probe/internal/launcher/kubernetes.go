package launcher

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
)

// NodeVariable is where a pod is told its node's name, through the downward API.
const NodeVariable = "NODE_NAME"

// The controllers of Kubernetes, which start one pod for each rank. Kubernetes itself sets only an Indexed Job's Rank:
// the rest of that, and all of a JobSet's, come from the pod's spec.
var (
	IndexedJob = &Launcher{Name: "indexed-job", Rank: "JOB_COMPLETION_INDEX", Size: "JOB_COMPLETIONS", Head: "MASTER_ADDR", Job: "JOB_UID"}
	// A JobSet's Rank and Size count Jobs, each of which is an Indexed Job.
	jobSet = &Launcher{Name: "jobset", Rank: "JOBSET_JOB_INDEX", Size: "JOBSET_JOBS", Head: "JOBSET_COORDINATOR"}
	// Kubeflow's PyTorchJob and TrainJob set torchrun's options. Beside them, WORLD_SIZE counts GPUs and not pods.
	kubeflowTorch = &Launcher{Name: "kubeflow", Rank: "PET_NODE_RANK", Size: "PET_NNODES", Head: "PET_MASTER_ADDR"}
	kubeflowJAX   = &Launcher{Name: "kubeflow", Rank: "PROCESS_ID", Size: "NUM_PROCESSES", Head: "COORDINATOR_ADDRESS"}
	leaderWorkers = &Launcher{Name: "leaderworkerset", Rank: "LWS_WORKER_INDEX", Size: "LWS_GROUP_SIZE", Head: "LWS_LEADER_ADDRESS"}
)

// tensorFlowVariable is where Kubeflow's TFJob describes the job, in JSON.
const tensorFlowVariable = "TF_CONFIG"

// findPod returns the place that a controller of Kubernetes has given this pod, if one has.
func findPod(getenv func(string) string) (place Place, found bool, err error) {
	has := func(names ...string) bool { return !slices.Contains(lists.Map(names, getenv), "") }
	switch {
	case has(kubeflowTorch.Rank, kubeflowTorch.Size):
		place, err = kubeflowTorch.place(getenv)
	case has(kubeflowJAX.Rank, kubeflowJAX.Size, kubeflowJAX.Head):
		place, err = kubeflowJAX.place(getenv)
	case has(tensorFlowVariable):
		place, err = inTensorFlowJob(getenv(tensorFlowVariable))
	case has(leaderWorkers.Rank, leaderWorkers.Size):
		place, err = leaderWorkers.place(getenv)
	case has(jobSet.Rank):
		place, err = inJobSet(getenv)
	case has(IndexedJob.Rank, IndexedJob.Size):
		place, err = IndexedJob.place(getenv)
	default:
		return Place{}, false, nil
	}
	place.Head, place.Node = withoutPort(cmp.Or(place.Head, getenv(Torchrun.Head))), getenv(NodeVariable)
	return place, true, err
}

// errNoCompletions is for an Indexed Job that has only what Kubernetes sets by itself.
var errNoCompletions = fmt.Errorf("this pod is one of an Indexed Job, and Kubernetes does not say of how many: "+
	"set %s to the Job's completions, under env", IndexedJob.Size)

func inJobSet(getenv func(string) string) (Place, error) {
	jobs, err := jobSet.place(getenv)
	if err != nil {
		return Place{}, err
	}
	if getenv(IndexedJob.Size) == "" {
		return Place{}, errNoCompletions
	}
	pods, err := IndexedJob.place(getenv)
	if err != nil {
		return Place{}, err
	}
	place := Place{Launcher: jobSet.Name, Rank: jobs.Rank*pods.Size + pods.Rank, Size: jobs.Size * pods.Size, Head: getenv(jobSet.Head)}
	switch {
	case place.Size > MaxSize:
		return Place{}, fmt.Errorf("%d Jobs of %d pods are more than the limit of %d ranks", jobs.Size, pods.Size, MaxSize)
	case place.Size == 1:
		place.Head = pods.Head
	}
	return place, nil
}

func inTensorFlowJob(text string) (Place, error) {
	var config struct {
		Cluster map[string][]string
		Task    struct {
			Type  string
			Index int
		}
	}
	if err := json.Unmarshal([]byte(text), &config); err != nil {
		return Place{}, fmt.Errorf("$%s: %w", tensorFlowVariable, err)
	}
	place, task := Place{Launcher: "kubeflow", Rank: -1}, config.Task
	for _, kind := range []string{"chief", "master", "worker", "ps", "evaluator"} {
		for index, address := range config.Cluster[kind] {
			if kind == task.Type && index == task.Index {
				place.Rank = place.Size
			}
			place.Head, place.Size = cmp.Or(place.Head, address), place.Size+1
		}
	}
	if place.Rank < 0 || place.Size > MaxSize {
		return Place{}, fmt.Errorf("$%s must list this pod, %.40q %d, in a cluster of at most %d",
			tensorFlowVariable, task.Type, task.Index, MaxSize)
	}
	return place, nil
}

// withoutPort drops the port of the framework's own rendezvous.
func withoutPort(address string) string {
	if found, err := netip.ParseAddrPort(address); err == nil {
		return found.Addr().String()
	}
	host, port, _ := strings.Cut(address, ":")
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return address
	}
	return host
}
