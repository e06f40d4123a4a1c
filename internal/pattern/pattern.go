// Package pattern holds regular expressions that are compiled at their first use. Every worker process would pay for them at start-up.
package pattern

import (
	"regexp"
	"strconv"
	"sync"
)

// Pattern is a regular expression.
type Pattern func() *regexp.Regexp

// New returns a pattern, which panics at its first use if the expression is wrong.
func New(expression string) Pattern {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}

// In reports whether the text holds a match.
func (p Pattern) In(text string) bool { return p().MatchString(text) }

// Match is a place in a text, and the groups there. The first group is the whole match.
type Match struct {
	Start, End int
	Groups     []string
}

// First returns the groups of the first match. Without one, they are all empty.
func (p Pattern) First(text string) []string {
	if groups := p().FindStringSubmatch(text); groups != nil {
		return groups
	}
	return make([]string, 1+p().NumSubexp())
}

// maxMatches bounds the memory that a text of nothing but matches takes.
const maxMatches = 100_000

// All returns the first 100,000 matches.
func (p Pattern) All(text string) (matches []Match) {
	for _, at := range p().FindAllStringSubmatchIndex(text, maxMatches) {
		match := Match{Start: at[0], End: at[1], Groups: make([]string, len(at)/2)}
		for i := range match.Groups {
			if at[2*i] >= 0 {
				match.Groups[i] = text[at[2*i]:at[2*i+1]]
			}
		}
		matches = append(matches, match)
	}
	return matches
}

// Sections is All, with each match's End moved on to the start of the next, or by at most limit bytes.
func (p Pattern) Sections(text string, limit int) []Match {
	matches := p.All(text)
	for i := range matches {
		matches[i].End = min(matches[i].End+limit, len(text))
		if i+1 < len(matches) {
			matches[i].End = min(matches[i].End, matches[i+1].Start)
		}
	}
	return matches
}

// Int returns a group as a number, or 0.
func (m Match) Int(group int) int {
	n, _ := strconv.Atoi(m.Groups[group])
	return n
}
