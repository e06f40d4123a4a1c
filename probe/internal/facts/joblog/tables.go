package joblog

import (
	"fabricprobe/affinity"
	"fabricprobe/probe/internal/facts/jobenv"
)

// Launch is a launch line or job script.
type Launch struct {
	Place `json:"place"`
	// Hosts are those that it names.
	Hosts []string   `json:"hosts,omitempty"`
	Job   jobenv.Job `json:"job"`
}

// The benchmarks whose tables are read.
const (
	NCCLTests = "nccl-tests"
	OSU       = "OSU"
	Perftest  = "perftest"
)

// Benchmark is one run's table.
type Benchmark struct {
	Place `json:"place"`
	// Tool is one of the above. Runs with the same Test can be compared.
	Tool  string   `json:"tool"`
	Test  string   `json:"test,omitempty"`
	Hosts []string `json:"hosts,omitempty"`
	// GPUs holds each rank's model.
	GPUs   []string `json:"gpus,omitempty"`
	Device string   `json:"device,omitempty"`
	// Rows go by size. For nccl-tests the rate is the bus bandwidth.
	Rows []Row `json:"rows,omitempty"`
	// Finished is set if the table has its last line or its largest size, and Wrong if the tool found wrong results.
	Finished bool `json:"finished,omitempty"`
	Wrong    bool `json:"wrong,omitempty"`
	// Launch is the index of the launch line that stands before it, or -1.
	Launch int `json:"launch"`
}

// Row is a size in bytes, and the rate at it.
type Row struct {
	Size int64   `json:"size"`
	Gbps float64 `json:"gbps"`
}

// Best returns the fastest row among those of at most that size.
func (b Benchmark) Best(upTo int64) (best Row) {
	for _, row := range b.Rows {
		if row.Size <= upTo && row.Gbps > best.Gbps {
			best = row
		}
	}
	return best
}

// Largest returns the largest size that was measured, or 0.
func (b Benchmark) Largest() (size int64) {
	for _, row := range b.Rows {
		size = max(size, row.Size)
	}
	return size
}

// Binding is a set of CPUs that a launcher gave a rank, or on which the rank then found itself.
type Binding struct {
	Who
	Place `json:"place"`
	Given bool         `json:"given,omitempty"`
	CPUs  affinity.Set `json:"cpus"`
	// OwnNumbers is set if the launcher numbers the CPUs in its own way, so that only their count can be compared.
	OwnNumbers bool `json:"own_numbers,omitempty"`
}
