package envcheck

import (
	"cmp"
	"slices"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/check"
	"fabricprobe/probe/internal/facts/jobenv"
)

// The rules about the ways in which data may travel.
var (
	UCXTLS = check.Define(check.Rule{
		Name:  "env.ucx-tls",
		Title: "UCX_TLS leaves out transports that the job needs",
		Checks: "Fails if the list leaves UCX no way to another node: rc_verbs without ud, or mlx5's transports on another NIC. " +
			"Warns if it has no RDMA transport on a node with a fabric, no shared memory, or not cuda_copy and cuda_ipc " +
			"on a node with GPUs, or a name that UCX does not know. Beside NCCL it is a remark, since UCX then carries little.",
		Why: "UCX uses only what is listed. rc,cuda_copy sends traffic between the GPUs of one node through the NICs, and a list " +
			"without cuda_copy cannot handle GPU buffers.",
		Fix: "Unset UCX_TLS, or list rc,sm,self,cuda.",
	})
	_   = Job.Add(jobCheck{Order: 50, Rules: check.Rules{UCXTLS}, Run: judge.transports, Needs: needs{known("UCX_TLS")}})
	Shm = check.Define(check.Rule{
		Name:  "env.shm",
		Title: "ranks of one node cannot use shared memory",
		Checks: "Warns if /dev/shm holds 64 MiB or less, as `docker run` leaves it, for a job with GPUs or MPI. Warns if " +
			"NCCL_SHM_DISABLE and NCCL_P2P_DISABLE are both set on a node with several GPUs. Either of them alone is a remark.",
		Why: "NCCL and MPI die when /dev/shm fills up. With both transports off, GPUs of one node talk through the network.",
		Fix: "Start the container with --shm-size=1g or --ipc=host, and remove the two settings.",
	})
	_ = Job.Add(jobCheck{Order: 60, Rules: check.Rules{Shm}, Run: judge.smallShm})
	_ = Job.Add(jobCheck{Order: 65, Rules: check.Rules{Shm}, Run: judge.localTransports, Needs: needs{needNCCL}})
)

const (
	amdVendor = 0x1002
	// dockerShm is what a container gets unless it asks for more.
	dockerShm = 64 << 20
)

func (j judge) transports() {
	const variable = jobenv.UCXTLS
	if j.killsUCX(variable) {
		return
	}
	var lacks, evidence []string
	need := func(needed bool, transport, alias, consequence string) {
		if needed && !j.HasTransport(transport) {
			lacks, evidence = append(lacks, alias), append(evidence, consequence)
		}
	}
	list, gpu := j.Transports(), "cuda"
	if len(j.GPUs) > 0 && j.GPUs[0].Vendor == amdVendor {
		gpu = "rocm"
	}
	if len(j.Rails) > 0 && j.UCX.Cause == variable && !j.onOneNode() {
		lacks, evidence = []string{"rc"}, []string{"Without an RDMA transport that the NICs have, traffic between nodes goes over TCP " +
			"or nowhere."}
	}
	need(true, "mm", "sm", "Without shared memory, ranks of one node talk through the NICs.")
	need(len(j.GPUs) > 0, gpu+"_copy", gpu, "Without "+gpu+"_copy, UCX takes GPU buffers for host memory, and crashes on them.")
	need(len(j.GPUs) > 1, gpu+"_ipc", gpu,
		"Without "+gpu+"_ipc, GPUs of one node do not use their direct links, and their traffic competes for the NICs.")
	if unknown := j.unknownTransports(); unknown != "" {
		evidence = append(evidence, unknown)
	}
	effect := "leaves out transports that the job needs."
	switch {
	case len(evidence) == 0:
		return
	case j.Job.Shape.WithoutUCX:
		effect = "limits UCX, which this job's MPI is told not to use."
	case j.ucxSeverity() == probe.Info:
		effect = "limits UCX, which matters only if the job moves data by MPI as well as by NCCL."
	case len(lacks) == 0:
		effect = "has a name that UCX does not know."
	}
	finding := j.blame(UCXTLS, j.ucxSeverity(), variable, effect).WithEvidence(evidence...)
	if !list.Exclude {
		kept := lists.Filter(list.Names, func(name string) bool {
			return jobenv.IsTransport(name) && (!slices.Contains(lacks, gpu) || !strings.HasPrefix(name, gpu+"_"))
		})
		if !j.HasTransport("self") {
			kept = append(kept, "self")
		}
		better := strings.Join(append(kept, lists.AddNew(nil, lacks...)...), ",")
		finding.Fix = append(j.set(variable, better), prose.Advice("Or leave it unset, and UCX picks from them all."))
	}
	j.report(finding, "list", j.Get(variable), lacks)
}

func (j judge) smallShm() {
	shape := j.Job.Shape
	size, matters := shape.ShmBytes, len(j.GPUs) > 0 || shape.MPI || j.Job.Sets("") || j.Job.ShowsNCCL()
	for _, process := range j.Node.Processes {
		size, matters = cmp.Or(size, process.ShmBytes), matters || process.Rank
	}
	if matters && size > 0 && size <= dockerShm {
		fix := prose.Advice("Start the container with --shm-size=1g or --ipc=host. " +
			"In Kubernetes, mount an emptyDir of medium Memory at /dev/shm.")
		summary := "/dev/shm holds only " + prose.Bytes(size) + ", which the buffers of NCCL or MPI can fill."
		j.report(Shm.Finding(probe.Warn, summary, "/dev/shm").WithEvidence("A rank then dies of SIGBUS.").WithFix(fix), "small", size)
	}
}

func (j judge) localTransports() {
	const shm, p2p = "NCCL_SHM_DISABLE", "NCCL_P2P_DISABLE"
	switch noShm, noP2P := j.Int(shm, 0) == 1, j.Int(p2p, 0) == 1; {
	case len(j.GPUs) < 2:
	case noShm && noP2P:
		finding := Shm.Finding(probe.Warn, "With both P2P and shared memory off, the GPUs of one node talk through the network.", shm, p2p)
		j.report(finding.WithFix(j.unset(shm), j.unset(p2p)), "both-off", j.Get(shm).Origin, j.Get(p2p).Origin)
	case noShm:
		j.report(j.blame(Shm, probe.Info, shm, "sends traffic between GPUs without peer access through the network."), "off", j.Get(shm))
	case noP2P:
		finding := j.blame(Shm, probe.Info, p2p, "sends traffic between GPUs through host memory, not NVLink or PCIe peer access.")
		j.report(finding.WithFix(ifItThenHangs), "off", j.Get(p2p))
	}
}
