package envrules

import (
	"slices"
	"strings"

	"fabricprobe/internal/prose"
	"fabricprobe/probe"
	"fabricprobe/probe/internal/facts/jobenv"
	"fabricprobe/probe/rules"
)

const amdVendor = 0x1002

func (j *judge) transports() {
	const variable = "UCX_TLS"
	list := j.Transports()
	if !j.known(rules.EnvUCXTLS, variable) || len(list.Names) == 0 {
		return
	}
	var lacks, evidence []string
	kept := slices.DeleteFunc(slices.Clone(list.Names), func(name string) bool { return !jobenv.IsTransport(name) })
	need := func(needed bool, transport, alias, consequence string) {
		if needed && !j.HasTransport(transport) {
			lacks, evidence = append(lacks, alias), append(evidence, consequence)
		}
	}
	gpu := "cuda"
	if gpus := j.Fabric().Tree().GPUs(); len(gpus) > 0 && gpus[0].Vendor == amdVendor {
		gpu = "rocm"
	}
	need(len(j.rails) > 0, "ib", "rc", "Without an RDMA transport, traffic between nodes goes over TCP or nowhere.")
	need(true, "mm", "sm", "Without shared memory, ranks of one node talk through the NICs.")
	need(j.gpus > 0, gpu+"_copy", gpu, "Without "+gpu+"_copy, UCX takes GPU buffers for host memory, and crashes on them.")
	need(j.gpus > 1, gpu+"_ipc", gpu, "Without "+gpu+"_ipc, GPUs of one node do not use their direct links, and their traffic competes for the NICs.")

	summary := j.quote(variable) + " leaves out transports that the job needs."
	if unknown := slices.DeleteFunc(slices.Clone(list.Names), jobenv.IsTransport); len(unknown) > 0 {
		evidence = append(evidence, "UCX has no transport called "+prose.List(unknown)+".")
		if len(lacks) == 0 {
			summary = j.quote(variable) + " has a name that UCX does not know."
		}
	}
	if len(evidence) == 0 {
		return
	}
	if j.ucxSeverity() == probe.Info {
		summary = j.quote(variable) + " limits UCX, which matters only if the job moves data by MPI as well as by NCCL."
	}
	fix := []string{j.unset(variable)}
	if !list.Exclude {
		kept = slices.DeleteFunc(kept, func(name string) bool { return slices.Contains(lacks, gpu) && strings.HasPrefix(name, gpu+"_") })
		if !j.HasTransport("self") {
			kept = append(kept, "self")
		}
		fix = append(j.set(variable, strings.Join(slices.Concat(kept, slices.Compact(lacks)), ",")), prose.Advice("Or leave it unset, and UCX picks from them all."))
	}
	j.add(rules.EnvUCXTLS.Finding(j.ucxSeverity(), summary, variable), evidence, fix...)
}
