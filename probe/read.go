package probe

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"fabricprobe/internal/savedfile"
)

const maxReportBytes = 256 << 20

// ReadReport reads a report that --json wrote, of at most 256 MiB.
func ReadReport(from io.Reader) (*Report, error) {
	data, err := io.ReadAll(io.LimitReader(from, maxReportBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxReportBytes {
		return nil, fmt.Errorf("larger than the %d MiB that a report may have", maxReportBytes>>20)
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))

	// The head is read alone first, so that a later format is named as such and not as a type error.
	var head struct {
		Schema  int     `json:"schema"`
		Verdict Verdict `json:"verdict"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return nil, notReport(data, err)
	}
	if head.Schema < 1 || head.Verdict == "" {
		return nil, notReport(data, errors.New("it lacks a schema or a verdict"))
	}
	if head.Schema > Schema {
		return nil, fmt.Errorf("the report has schema %d and this build reads up to %d: use a newer fabricprobe", head.Schema, Schema)
	}
	var report Report
	if err := json.Unmarshal(data, &report); err != nil {
		return nil, fmt.Errorf("the report is damaged: %w", err)
	}
	report.Settle()
	return &report, nil
}

func notReport(data []byte, cause error) error {
	return cmp.Or(savedfile.Refuse(data, savedfile.Report), fmt.Errorf("not a report saved with --json: %w", cause))
}
