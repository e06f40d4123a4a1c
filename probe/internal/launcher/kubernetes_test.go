package launcher

import (
	"testing"
)

const (
	indexed    = "JOB_COMPLETION_INDEX=1 JOB_COMPLETIONS=4 "
	pyTorchJob = "PET_NODE_RANK=2 PET_NNODES=3 PET_MASTER_ADDR=t-master-0 RANK=2 WORLD_SIZE=24 MASTER_ADDR=t-master-0 "
	tfCluster  = `TF_CONFIG={"cluster":{"worker":["t-worker-0.ml.svc:2222","t-worker-1.ml.svc:2222"],"chief":["t-chief-0.ml.svc:2222"]},`
)

func TestAPodFindsItsPlace(t *testing.T) {
	wantPlaces(t, map[string]Place{
		indexed: {Launcher: "indexed-job", Rank: 1, Size: 4},
		indexed + "MASTER_ADDR=f-0.f JOB_UID=u NODE_NAME=g7":                      {Launcher: "indexed-job", Rank: 1, Size: 4, Head: "f-0.f", Job: "u", Node: "g7"},
		indexed + "MASTER_ADDR=fd00::1":                                           {Launcher: "indexed-job", Rank: 1, Size: 4, Head: "fd00::1"},
		indexed + "JOBSET_JOB_INDEX=2 JOBSET_JOBS=3 JOBSET_COORDINATOR=s-w-0-0.s": {Launcher: "jobset", Rank: 9, Size: 12, Head: "s-w-0-0.s"},
		indexed + "JOBSET_JOB_INDEX=0 JOBSET_JOBS=1 MASTER_ADDR=s-w-0-0.s":        {Launcher: "jobset", Rank: 1, Size: 4, Head: "s-w-0-0.s"},
		pyTorchJob: {Launcher: "kubeflow", Rank: 2, Size: 3, Head: "t-master-0"},
		"JOB_COMPLETION_INDEX=1 PET_NODE_RANK=1 PET_NNODES=2 PET_MASTER_ADDR=t-0.t": {Launcher: "kubeflow", Rank: 1, Size: 2, Head: "t-0.t"},
		"PROCESS_ID=1 NUM_PROCESSES=2 COORDINATOR_ADDRESS=j-0:6666":                 {Launcher: "kubeflow", Rank: 1, Size: 2, Head: "j-0"},
		"PROCESS_ID=1 NUM_PROCESSES=2 COORDINATOR_ADDRESS=[fd00::1]:6666":           {Launcher: "kubeflow", Rank: 1, Size: 2, Head: "fd00::1"},
		tfCluster + `"task":{"type":"worker","index":1}}`:                           {Launcher: "kubeflow", Rank: 2, Size: 3, Head: "t-chief-0.ml.svc"},
		"LWS_WORKER_INDEX=1 LWS_GROUP_SIZE=2 LWS_LEADER_ADDRESS=v-0.v.ml":           {Launcher: "leaderworkerset", Rank: 1, Size: 2, Head: "v-0.v.ml"},

		// A launcher inside the pod has the last word.
		pyTorchJob + "RANK=17 TORCHELASTIC_RUN_ID=x":              {Launcher: "torchrun", Rank: 17, Size: 24, Head: "t-master-0", Job: "x"},
		indexed + "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=3": {Launcher: "openmpi", Size: 3},
		"JOB_COMPLETION_INDEX=1 RANK=1 WORLD_SIZE=2":              {Launcher: "torchrun", Rank: 1, Size: 2},
	})
}

func TestWhatAPodsSpecLacksIsNamed(t *testing.T) {
	wantErrors(t, map[string]string{
		"JOB_COMPLETION_INDEX=0":                                  "set JOB_COMPLETIONS",
		"JOB_COMPLETION_INDEX=4 JOB_COMPLETIONS=4":                "$JOB_COMPLETION_INDEX",
		"JOB_COMPLETION_INDEX=0 JOBSET_JOB_INDEX=0 JOBSET_JOBS=2": "set JOB_COMPLETIONS",
		indexed + "JOBSET_JOB_INDEX=0":                            "$JOBSET_JOBS",
		indexed + "JOBSET_JOB_INDEX=0 JOBSET_JOBS=30000":          "more than the limit",
		"PET_NODE_RANK=0 PET_NNODES=2:4":                          "$PET_NNODES",
		"TF_CONFIG={":                                             "$TF_CONFIG",
		tfCluster + `"task":{"type":"ps","index":0}}`:             "must list this pod",
	})
}
