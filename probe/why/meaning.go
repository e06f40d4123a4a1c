package why

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	envcheck "fabricprobe/probe/internal/check/env"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	jobcheck "fabricprobe/probe/internal/check/job"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	rdmacheck "fabricprobe/probe/internal/check/rdma"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/kernlog"
	"fabricprobe/probe/internal/read/evidence"
)

// Meaning is what a code or a line of a log says.
type Meaning struct {
	Title, Text string
	// Rule is the name of the rule that covers it, if one does.
	Rule string
	// Fix is as a finding's: commands, and comments that start with "# ".
	Fix []string
}

var code = pattern.New(`(?i)^(?:(vendor)?[ _]?(?:err(?:or)?|code|status|syndrome)?[ =:]*)(0x[0-9a-f]+|\d+)$`)

// errnoCauses is what each error number means when a verbs call returns it.
var errnoCauses = map[syscall.Errno]Meaning{
	syscall.ENOMEM:      {Text: "From ibv_reg_mr or ibv_create_cq, the limit on locked memory is too low.", Rule: rdmacheck.Memlock.Name},
	syscall.EFAULT:      {Text: "From ibv_reg_mr, the NIC cannot register GPU memory.", Rule: gpucheck.Direct.Name},
	syscall.ENODEV:      {Text: "From ibv_modify_qp, the GID has no interface here.", Rule: envcheck.GIDIndex.Name},
	syscall.EINVAL:      {Text: "From ibv_modify_qp, the GID is wrong, or only one end is InfiniBand.", Rule: envcheck.GIDIndex.Name},
	syscall.ENODATA:     {Text: "From ibv_modify_qp, the GID's slot is empty.", Rule: envcheck.GIDIndex.Name},
	syscall.ENETUNREACH: {Text: "From ibv_modify_qp, there is no route to the peer's address.", Rule: jobcheck.PathFailed.Name},
	syscall.ETIMEDOUT:   {Text: "From ibv_modify_qp, the peer's address does not answer ARP.", Rule: jobcheck.PathFailed.Name},
}

const seeWarning = " The NCCL WARN line before it says more: set NCCL_DEBUG=INFO, and give the log to `fabricprobe why`."

var ncclResults = map[string]string{
	"ncclUnhandledCudaError": "A call into CUDA failed." + seeWarning,
	"ncclSystemError":        "A system call failed: a socket, shared memory or verbs." + seeWarning,
	"ncclInternalError":      "NCCL met what it did not expect, often ranks that differ." + seeWarning,
	"ncclInvalidArgument":    "The program passed NCCL a wrong value." + seeWarning,
	"ncclInvalidUsage":       "The program or a setting uses NCCL wrongly." + seeWarning,
	"ncclRemoteError":        "A peer has gone, or the network has failed. The cause is seldom on the rank that says so." + seeWarning,
}

// Look says what a completion status means, by its number or name, or a vendor code of mlx5's, an error number, a result of NCCL's,
// an Xid, or one line of a log.
func Look(ctx context.Context, text string) (meanings []Meaning) {
	text = strings.TrimSpace(text)
	parts := code.First(text)
	number, _ := strconv.ParseInt(parts[2], 0, 32)
	for _, status := range joblog.Statuses {
		byName := strings.TrimPrefix(strings.ToUpper(text), "IBV_WC_") == status.Name
		if byName || number > 0 && (parts[1] == "" && int(number) == status.Number || int(number) == status.Vendor) {
			meanings = append(meanings, ofStatus(status))
		}
	}
	if cause, known := errnoCauses[syscall.Errno(number)]; known && parts[1] == "" && !strings.Contains(strings.ToLower(text), "status") {
		cause.Title = fmt.Sprintf("Error number %d: %v", number, syscall.Errno(number))
		meanings = append(meanings, cause)
	}
	if cause, known := ncclResults[text]; known {
		meanings = append(meanings, Meaning{Title: text, Text: cause})
	}
	meanings = append(meanings, xidsIn(text)...)
	if strings.HasPrefix(text, "NCCL INFO ") || strings.HasPrefix(text, "NCCL WARN ") {
		text = "host:1:1 [0] " + text
	}
	found, err := evidence.ReadStream(ctx, "the line", strings.NewReader(text))
	if len(meanings) > 0 || err != nil {
		return meanings
	}
	if len(found.Nodes) > 0 && len(found.Nodes[0].Incidents()) > 0 {
		return lists.Map(found.Nodes[0].KernelLog.Of(kernlog.Xid, kernlog.SXid), ofXid)
	}
	var statuses []joblog.Status
	for _, e := range found.Log.Of(joblog.BadCompletion) {
		statuses = lists.AddNew(statuses, joblog.StatusOf(e.Number))
	}
	meanings = lists.Map(statuses, ofStatus)
	if report := judge(found); report.Cause != nil {
		meanings = append(meanings, Meaning{Title: report.Cause.Summary, Rule: report.Cause.Rule, Fix: report.Findings[0].Fix})
	} else if len(meanings) == 0 {
		meanings = []Meaning{{Title: "The line shows no fault.", Text: "Healthy jobs write it too. `fabricprobe why` reads the whole log."}}
	}
	return meanings
}

func ofStatus(status joblog.Status) Meaning {
	title := fmt.Sprintf("Completion status %d", status.Number)
	if status.Name != "" {
		title += ", IBV_WC_" + status.Name
	}
	if status.Vendor != 0 {
		title += fmt.Sprintf(" (with mlx5, usually vendor code %d, or %#x)", status.Vendor, status.Vendor)
	}
	rules := map[int]string{joblog.RetriesExceeded: jobcheck.PathFailed.Name, joblog.LocalProtection: pciecheck.ACSRedirect.Name}
	return Meaning{Title: title, Text: cmp.Or(status.Meaning, "Jobs seldom meet it."), Rule: rules[status.Number]}
}
