package proc

import (
	"io/fs"
	"strconv"
	"strings"

	"fabricprobe/probe/internal/facts"
)

// GPU is what NVIDIA's driver says of a card. Minor is the N of /dev/nvidiaN, which a broken card may not give.
type GPU struct {
	Address, Minor string
	Excluded       bool
}

// GPUs lists the cards that NVIDIA's driver knows.
func GPUs(fsys fs.FS) (gpus []GPU) {
	const dir = "proc/driver/nvidia/gpus"
	entries, _ := fs.ReadDir(fsys, dir)
	for _, entry := range entries {
		text, _ := fs.ReadFile(fsys, dir+"/"+entry.Name()+"/information")
		minor, _ := Field(string(text), "Device Minor")
		excluded, _ := Field(string(text), "GPU Excluded")
		gpus = append(gpus, GPU{entry.Name(), minor, excluded == "Yes"})
	}
	return gpus
}

// NVIDIAOptions parses the text of /proc/driver/nvidia/params.
func NVIDIAOptions(text string) (options facts.NVIDIAOptions) {
	for _, key := range []string{"RegistryDwords", "RegistryDwordsPerDevice"} {
		dwords, found := Field(text, key)
		options.Known = options.Known || found
		for dword := range strings.FieldsFuncSeq(dwords, func(r rune) bool { return strings.ContainsRune(`";, `, r) }) {
			name, value, _ := strings.Cut(dword, "=")
			if n, _ := strconv.ParseUint(value, 0, 32); strings.EqualFold(name, "PeerMappingOverride") && n != 0 {
				options.PeerMappingOverride = true
			}
		}
	}
	streamOps, _ := Field(text, "EnableStreamMemOPs")
	options.StreamMemOps = streamOps == "1"
	return options
}
