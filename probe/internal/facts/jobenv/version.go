package jobenv

import (
	"fmt"
	"strconv"
	"strings"
)

// The minor versions of NCCL 2 in which its behaviour changed.
const (
	// AutoGIDSince is when NCCL began to search the GID table rather than take index 0.
	AutoGIDSince = 21
	// C2CSince is when it began to use GPUDirect RDMA through a Grace CPU.
	C2CSince = 27
	// ConfFileSince is when NCCL_CONF_FILE came, and CarriageReturnsSince when that file's lines could end in one.
	ConfFileSince        = 23
	CarriageReturnsSince = 30
	NewestMinor          = 30
	timeout18Since       = 14
	timeout20Since       = 23
	runningOnlySince     = 28
)

// Version is a release of NCCL 2.
type Version struct {
	Minor int
	// Basis says how it is known.
	Basis string
}

func (v Version) String() string { return "2." + strconv.Itoa(v.Minor) }

// ParseVersion takes 2.21, v2.21.5-1, 2.21.5+cuda12.4, and the number 22105 that NCCL reports.
func ParseVersion(text string) (Version, error) {
	rest, dotted := strings.CutPrefix(strings.TrimPrefix(strings.TrimSpace(text), "v"), "2.")
	minor := leadingInt(rest)
	if code, err := strconv.Atoi(rest); !dotted && err == nil && code/10000 == 2 {
		minor, dotted = code/100%100, true
	}
	if !dotted || minor < 1 || minor > 99 {
		return Version{}, fmt.Errorf("%q is no version of NCCL 2, such as 2.21.5", text)
	}
	return Version{Minor: minor, Basis: "as given"}, nil
}

// leadingInt is C's atoi, without the sign.
func leadingInt(text string) int {
	text = strings.TrimSpace(text)
	n, _ := strconv.Atoi(text[:len(text)-len(strings.TrimLeft(text, "0123456789"))])
	return n
}
