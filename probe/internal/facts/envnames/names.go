// Package envnames knows which environment variables NCCL and UCX read, and what a near miss meant.
package envnames

import (
	"cmp"
	_ "embed"
	"slices"
	"strings"
	"sync"
)

// The prefixes of the two libraries' variables.
const (
	NCCL = "NCCL_"
	UCX  = "UCX_"
)

var (
	// nccl.txt holds what NCCL 2.4 to 2.30 and the SHARP and OFI plugins read, without the prefix.
	//go:embed nccl.txt
	ncclText string
	// ucx.txt holds the fields of the configuration tables of UCX 1.8 to 1.22.
	//go:embed ucx.txt
	ucxText string

	ncclNames = sync.OnceValue(func() []string { return strings.Fields(ncclText) })
	ucxFields = sync.OnceValue(func() []string { return strings.Fields(ucxText) })
)

// Lists of words, each between spaces.
const (
	// ucxTables may stand before a field in any number, since UCX's tables inherit from each other.
	ucxTables = " CMA CM COPY CUDA DC GAUDI GDA GDR GGA IB IPC KNEM MD MEM MLX5 MM POSIX RC RDMA RDMACM ROCM RX SCOPY SELF " +
		"SM SMSG SOCKCM SRD SYSV TCP TX UD UDT UGNI VERBS XPMEM ZE "
	// installWords start the variables of modules, build systems and images, such as NCCL_HOME.
	installWords = " BASE BIN BUILD BRANCH DIR HOME INC INCDIR INCLUDE INSTALL LIB LIBDIR LIBRARIES LIBRARY LIBS MODULE PATH " +
		"PKG PREFIX ROOT SRC TEST TESTS VER VERSION "
	// pluginWords start the variables of plugins and forks that keep lists of their own.
	pluginWords = " CTRAN DYNAMIC FASTRAK FASTSOCKET GIB GPUDIRECTTCPX GPUVIZ IBEXT INSPECTOR MSCCL OFI PROFILE PROFILER SHARP " +
		"SHIMNET TCPX TELEMETRY TUNER UCX "
	// frameworkNames are read by PyTorch and other frameworks, or by RCCL.
	frameworkNames = " ABORT_IN_DESTROY_PG ASYNC_ERROR_HANDLING AVOID_RECORD_STREAMS BLOCKING_WAIT DESYNC_DEBUG ENABLE_TIMING " +
		"HIGH_PRIORITY MIN_P2P_NCHANNELS NONBLOCKING_TIMEOUT NVLS TIMEOUT TIMEOUT_MS TIMEOUT_S TIMEOUT_SECONDS USE_COMM_NONBLOCKING " +
		"USE_TENSOR_REGISTER_ALLOCATOR_HOOK IB_SOCK_CLIENT_PORT_REUSE IB_SOCK_SERVER_PORT_REUSE IB_QPS_PER_P2P NCHANNELS_PER_PEER "
)

func listed(list, word string) bool { return word != "" && strings.Contains(list, " "+word+" ") }

// mistypedPrefixes are typos only: RCCL_, UCC_ and their like belong to other libraries.
var mistypedPrefixes = map[string]string{"NCLL": NCCL, "NCC": NCCL, "NCL": NCCL, "NNCL": NCCL, "NCCCL": NCCL, "UXC": UCX}

// IsSetting reports whether a variable is, or was meant to be, a setting of NCCL or UCX.
// No other variable of an environment may be kept.
func IsSetting(name string) bool {
	if strings.HasPrefix(name, NCCL) || strings.HasPrefix(name, UCX) {
		return !listed(installWords, strings.Split(name, "_")[1]) || ReadByLibrary(name)
	}
	return name == EnableIBGDA || CorrectSpelling(name) != ""
}

// ReadByLibrary reports whether NCCL or UCX itself reads the variable, in any version.
func ReadByLibrary(name string) bool {
	if rest, ok := strings.CutPrefix(name, NCCL); ok {
		return slices.Contains(ncclNames(), rest)
	}
	// UCX_DIR is a field of the posix transport, but far more often the install prefix.
	return name != "UCX_DIR" && slices.ContainsFunc(ucxSplits(name), func(s split) bool { return slices.Contains(ucxFields(), s.rest) })
}

// Known reports whether the variable is read by a library, a plugin or a framework.
func Known(name string) bool {
	rest, isNCCL := strings.CutPrefix(name, NCCL)
	first, _, _ := strings.Cut(rest, "_")
	return ReadByLibrary(name) || name == EnableIBGDA || isNCCL && (listed(pluginWords, first) || listed(frameworkNames, rest))
}

// split is a name cut after its prefixes.
type split struct{ prefix, rest string }

// ucxSplits returns every way to read a name as tables and a field.
func ucxSplits(name string) (splits []split) {
	rest, ok := strings.CutPrefix(name, UCX)
	for ok {
		splits = append(splits, split{strings.TrimSuffix(name, rest), rest})
		var table string
		table, rest, ok = strings.Cut(rest, "_")
		ok = ok && listed(ucxTables, table)
	}
	return splits
}

// CorrectSpelling returns the real variable that an unknown one is a typo of, or "". A name that is merely
// unknown is no typo: it may belong to a plugin or a newer version.
func CorrectSpelling(name string) string {
	const longest = 80
	if len(name) > longest || Known(name) {
		return ""
	}
	normal := strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	if first, rest, _ := strings.Cut(normal, "_"); mistypedPrefixes[first] != "" {
		normal = mistypedPrefixes[first] + rest
	}
	switch {
	case ReadByLibrary(normal):
		return normal
	case normal != name && !strings.HasPrefix(name, NCCL) && !strings.HasPrefix(name, UCX):
		return ""
	}
	if rest, ok := strings.CutPrefix(normal, NCCL); ok {
		return nearestNCCL(rest)
	}
	for _, s := range ucxSplits(normal) {
		if field := nearest(s.rest, ucxFields()); field != "" {
			return s.prefix + field
		}
	}
	return ""
}

// guessedNames are what people write from memory, or by analogy with UCX.
var guessedNames = map[string]string{
	"IB_TRAFFIC_CLASS": "IB_TC", "IB_SERVICE_LEVEL": "IB_SL", "BUFFER_SIZE": "BUFFSIZE", "NET_DEVICES": "IB_HCA",
}

func nearestNCCL(rest string) string {
	if found := cmp.Or(guessedNames[rest], nearest(rest, ncclNames())); found != "" {
		return NCCL + found
	}
	for _, group := range []string{"IB_", "NET_", "SOCKET_"} {
		if slices.Contains(ncclNames(), group+rest) {
			return NCCL + group + rest
		}
	}
	return ""
}
