package why

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	jobcheck "fabricprobe/probe/internal/check/job"
	pciecheck "fabricprobe/probe/internal/check/pcie"
	"fabricprobe/probe/internal/facts/joblog"
	"fabricprobe/probe/internal/facts/kernlog"
	"fabricprobe/probe/internal/read/evidence"
)

// Meaning is what a code or a line of a log says.
type Meaning struct {
	Title, Text string
	// Rule is the name of the rule that covers it, if one does.
	Rule string
}

var code = pattern.New(`(?i)^(?:(vendor)?[ _]?(?:err(?:or)?|code|status|syndrome)?[ =:]*)(0x[0-9a-f]+|\d+)$`)

// Look says what a completion status means, by its number or name, or a vendor code of mlx5's, an Xid, or one line of a log.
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
	meanings = append(meanings, xidsIn(text)...)
	found, err := evidence.ReadStream(ctx, "the line", strings.NewReader(text))
	if len(meanings) > 0 || err != nil {
		return meanings
	}
	if len(found.Nodes) > 0 && len(found.Nodes[0].Incidents()) > 0 {
		return lists.Map(found.Nodes[0].KernelLog.Of(kernlog.Xid, kernlog.SXid), ofXid)
	}
	for _, e := range found.Log.Of(joblog.BadCompletion) {
		meanings = lists.AddNew(meanings, ofStatus(joblog.StatusOf(e.Number)))
	}
	if report := judge(found); report.Cause != nil {
		advice := lists.Map(report.Findings[0].Fix, func(line string) string { return strings.TrimPrefix(line, "# ") })
		meanings = append(meanings, Meaning{report.Cause.Summary, strings.Join(advice, " "), report.Cause.Rule})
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
	return Meaning{title, cmp.Or(status.Meaning, "Jobs seldom meet it."), rules[status.Number]}
}
