package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"fabricprobe/internal/decode"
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
	if err := decode.CheckJSON(file.Text); err != nil {
		return nil, err
	}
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
	if err := report.settleAsSaved(); err != nil {
		return nil, fmt.Errorf("the report is damaged: %w", err)
	}
	return &report, nil
}

// settleAsSaved keeps damage from making a verdict better.
func (r *Report) settleAsSaved() error {
	for _, f := range slices.Concat(r.Findings, r.Ignored) {
		if !slices.Contains([]Severity{Info, Warn, Fail}, f.Severity) {
			return fmt.Errorf("a finding has the severity %.20q, which is none of info, warn and fail", f.Severity)
		}
	}
	worstFirst, saved := []Verdict{VerdictFail, VerdictWarn, VerdictIncomplete, VerdictPass}, r.Verdict
	if r.Settle(); slices.Index(worstFirst, saved) < slices.Index(worstFirst, r.Verdict) {
		return fmt.Errorf("its verdict is %.20q, and its findings add up to %s", saved, r.Verdict)
	}
	return nil
}
