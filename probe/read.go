package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"fabricprobe/internal/formats"
)

const maxReportBytes = 256 << 20

var reportReader = formats.Reader[*Report]{
	Saved: formats.Add(formats.Report, parseReport), Unknown: parseReport,
	MaxBytes: maxReportBytes, TooLarge: fmt.Errorf("larger than the %d MiB that a report may have", maxReportBytes>>20),
}

// ReadReport reads a report that --json wrote, of at most 256 MiB. It may be compressed with gzip or bzip2.
func ReadReport(from io.Reader) (*Report, error) {
	return reportReader.Read(context.Background(), "", from)
}

func parseReport(_ context.Context, file formats.File) (*Report, error) {
	// The head is read alone first, so that a later format is named as such and not as a type error.
	var head struct {
		Schema  int     `json:"schema"`
		Verdict Verdict `json:"verdict"`
	}
	if err := json.Unmarshal(file.Text, &head); err != nil {
		return nil, fmt.Errorf("not a report saved with --json: %w", err)
	}
	if head.Schema < 1 || head.Verdict == "" {
		return nil, errors.New("not a report saved with --json: it lacks a schema or a verdict")
	}
	if head.Schema > Schema {
		return nil, fmt.Errorf("the report has schema %d and this build reads up to %d: use a newer fabricprobe", head.Schema, Schema)
	}
	var report Report
	if err := json.Unmarshal(file.Text, &report); err != nil {
		return nil, fmt.Errorf("the report is damaged: %w", err)
	}
	report.Settle()
	return &report, nil
}
