package envnames

import (
	"cmp"
	"regexp"
	"strings"
)

const hidden = "(hidden)"

// strayAssignment finds another variable that a misplaced quote or comma has made part of a value.
var strayAssignment = regexp.MustCompile(`(?s)([\s,;&]\w+=).*`)

// Redact returns as much of a variable's value as may be kept, since reports and snapshots get pasted in
// public. Only the values of known settings are: a site's or a plugin's own may hold a password.
func Redact(name, value string) string {
	name = cmp.Or(CorrectSpelling(name), name)
	// NCCL admits whoever connects with its magic number.
	known := ReadByLibrary(name) || name == EnableIBGDA || listed(frameworkNames, strings.TrimPrefix(name, NCCL))
	if name == "NCCL_SOCKET_MAGIC" || !known {
		return hidden
	}
	return strayAssignment.ReplaceAllString(value, "${1}"+hidden)
}
