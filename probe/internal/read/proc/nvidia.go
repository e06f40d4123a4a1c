package proc

import "io/fs"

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
