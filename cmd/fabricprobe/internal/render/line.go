package render

import (
	"fmt"
	"strings"

	"fabricprobe/cmd/fabricprobe/internal/render/document"
	"fabricprobe/probe"
)

// lineWidth keeps the line short enough for a scheduler's drain reason.
const lineWidth = 200

// oneLine gives the verdict and its worst cause.
func oneLine(r *probe.Report) string {
	line, more := string(r.Verdict), ""
	if faults := r.Count(probe.Fail) + r.Count(probe.Warn); faults > 0 {
		worst := r.Findings[0]
		line += " " + worst.Rule
		if len(worst.Subjects) > 0 {
			line += " " + document.Truncate(strings.Join(worst.Subjects, ","), lineWidth/3)
		}
		line += ": " + worst.Summary
		if faults > 1 {
			more = fmt.Sprintf(" (+%d more)", faults-1)
		}
	} else if len(r.Unchecked) > 0 {
		line += ": " + document.UncheckedTally(r) + ": " + r.Unchecked[0].Reason
	}
	return document.Truncate(line, lineWidth-len(more)) + more
}
