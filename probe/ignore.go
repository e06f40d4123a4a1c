package probe

import "slices"

// Ignore accepts a known finding: all of a rule's, or with Subject set, those about that part.
type Ignore struct {
	Rule    string
	Subject string
}

// Ignore moves the accepted findings to Ignored, drops what is unchecked of the same rules, and settles the report.
// A finding with several subjects stays until every one of them is accepted.
func (r *Report) Ignore(ignores []Ignore) {
	r.Settle()
	var kept []Finding
	for _, f := range r.Findings {
		if accepted(ignores, f.Rule, f.Subjects) {
			r.Ignored = append(r.Ignored, f)
		} else {
			kept = append(kept, f)
		}
	}
	if r.Findings = kept; r.Cause != nil && accepted(ignores, r.Cause.Rule, r.Cause.Subjects) {
		r.Cause, r.Next, r.NextHost = nil, []string{}, ""
	}
	r.Unchecked = slices.DeleteFunc(r.Unchecked, func(u Unchecked) bool { return accepted(ignores, u.Rule, u.Subjects) })
	r.Settle()
}

func accepted(ignores []Ignore, rule string, subjects []string) bool {
	if slices.Contains(ignores, Ignore{Rule: rule}) {
		return true
	}
	for _, subject := range subjects {
		if !slices.Contains(ignores, Ignore{Rule: rule, Subject: subject}) {
			return false
		}
	}
	return len(subjects) > 0
}
